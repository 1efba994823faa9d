"""A record of the log, in words."""

from msgspec import Struct

from narrows.audit.record import Record
from narrows.broker.approvals.sheet import exact, prose, wanted
from narrows.contract.canonical import as_text

# By kind and outcome: a label, and its tone.
_LABELS = {
    ("decision", "allow"): ("Allowed", "good"),
    ("decision", "deny"): ("Denied", "bad"),
    ("decision", "escalate"): ("Held", "wait"),
    ("approval", "approved"): ("Approved", "good"),
    ("approval", "for-task"): ("Given for the task", "good"),
    ("approval", "rejected"): ("Rejected", "bad"),
    ("outcome", "done"): ("Done", "plain"),
    ("outcome", "failed"): ("Failed", "bad"),
    ("outcome", "violated"): ("Violated", "bad"),
    ("outcome", "unknown"): ("Outcome unknown", "wait"),
    ("attestation", "confirmed"): ("Confirmed", "good"),
    ("attestation", "denied"): ("Not confirmed", "bad"),
    ("stop", ""): ("Stopped", "bad"),
    ("revoke", ""): ("Revoked", "bad"),
    ("alert", ""): ("Alert", "bad"),
}


class Event(Struct, frozen=True, kw_only=True):
    id: str
    time: float
    label: str
    tone: str
    subject: str
    task: str
    targets: list[tuple[str, str]]
    reason: str
    needs: list[str]
    details: list[tuple[str, str]]


def event(record: Record) -> Event:
    plain = f"{record.kind} {record.outcome}".replace(".", " ").strip().capitalize()
    label, tone = _LABELS.get((record.kind, record.outcome), (plain, "plain"))
    person = record.detail.get("person") or record.detail.get("verifier")
    details = {"agent": record.agent, "for": record.principal, "code": record.code}
    details |= {"risk": record.risk, "request": record.request} | record.detail
    return Event(
        id=record.id,
        time=record.time,
        label=exact(label),
        tone=tone,
        subject=exact(" by ".join(filter(None, (record.action, person)))),
        task=record.task,
        targets=[(exact(name), exact(text)) for name, _, text in record.targets],
        reason="" if record.needs else prose(record.reason.replace("`", "")),
        needs=[exact(wanted(need)) for need in record.needs],
        details=[(exact(name), exact(as_text(value))) for name, value in details.items() if value],
    )
