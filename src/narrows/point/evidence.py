"""How a decision is put: to the log, and to the caller."""

from narrows.audit.record import MAX_TARGETS, MAX_TEXT, Record
from narrows.contract.decide import Allow, Deny, Escalate
from narrows.contract.manifest import Tool
from narrows.contract.needs import Need
from narrows.contract.refusal import Escalated, Refused
from narrows.contract.task import Task
from narrows.wire.roles import Proposal, Ruling, Settled, Status


def refused(task: Task, action: str, refusal: Refused) -> Record:
    """For a call that did not get as far as a decision."""
    return Record(
        tenant=task.tenant,
        kind="decision",
        task=task.id,
        agent=task.agent,
        principal=task.principal,
        action=action[:200],
        outcome="deny",
        code=refusal.code,
        reason=refusal.reason[:MAX_TEXT],
        detail={"grant": task.grants[-1]},
    )


def decided(proposal: Proposal, ruling: Ruling, tool: Tool) -> Record:
    task, decision = proposal.task, ruling.decision
    record = Record(
        tenant=task.tenant,
        kind="decision",
        task=task.id,
        agent=task.agent,
        principal=task.principal,
        action=proposal.action,
        bundle=proposal.bundle,
        request=ruling.hash,
        targets=tuple(
            (target.argument[:200], target.kind, target.text[:MAX_TEXT])
            for target in proposal.call.targets[:MAX_TARGETS]
        ),
        links=tuple(origin.decision for origin in proposal.origins.values()),
    )
    match decision:
        case Allow():
            record.outcome, record.risk = "allow", decision.risk
            if decision.approvals or decision.attestations:
                record.links += (ruling.hash,)
                record.detail["approvals"] = decision.approvals
                record.detail["attestations"] = decision.attestations
        case Deny():
            record.outcome, record.code, record.reason = "deny", decision.code, decision.reason
            record.links += (ruling.hash,)
            record.detail["grant"] = task.grants[-1]
        case Escalate():
            record.outcome, record.code = "escalate", _code(decision.unmet)
            record.reason = f"{'; '.join(dict.fromkeys(map(describe, decision.unmet[:5])))}."
            record.needs = tuple(
                Need(need.kind, need.subject[:200], need.value[:MAX_TEXT])
                for need in decision.unmet[:MAX_TARGETS]
            )
            record.links += (ruling.hash,)
            record.detail["grant"] = task.grants[-1]
            if ruling.intent:
                record.detail["pending"] = ruling.intent.id
                record.links += (f"request:{ruling.intent.id}",)
    if tool.risk == "R2":
        record.links += tuple(f"uses:{text}" for _, kind, text in record.targets if kind == "id")
    if tool.returns.hidden:  # what was read, such as a message's id, starts the story of a handle
        record.detail["read"] = read = {
            name: value
            for name, value in proposal.call.arguments.items()
            if name not in proposal.origins
            and isinstance(value, str | int)
            and len(str(value)) < 200
        }
        record.links += tuple(f"uses:{value}" for value in read.values())
    if ruling.gained:
        record.detail["gained"] = ruling.gained
    if proposal.errand or ruling.joined:
        record.detail["errand" if proposal.errand else "joined"] = True
    return record


def settled(decision: Record, status: Status, failure: str, result: Settled) -> Record:
    return Record(
        tenant=decision.tenant,
        kind="outcome",
        task=decision.task,
        action=decision.action,
        outcome="violated" if result.broken else status,
        code="result.postcondition" if result.broken else failure,
        cause=decision.id,
        links=tuple(f"made:{text}" for text in result.created),
        detail={"created": result.created} if result.created else {},
    )


def undid(task: Task, action: str, effect: str, outcome: str) -> Record:
    return Record(
        tenant=task.tenant,
        kind="undo",
        task=task.id,
        action=action,
        outcome=outcome,
        cause=effect,
        links=(effect,),
    )


def escalated(proposal: Proposal, ruling: Ruling, needs: tuple[Need, ...], link: str) -> Escalated:
    # What came by a handle or a lookup is not the agent's to read.
    unseen = bool(proposal.origins or proposal.looked_up)
    wants = dict.fromkeys(describe(need, values=not unseen) for need in needs[:5])
    id = ruling.intent.id if ruling.intent else ""
    where = f"at {link} or " if link else ""
    remedy = f"A person can approve it {where}with `narrows approve {id}`; then send it again."
    if all(need.kind == "attest" for need in needs):
        remedy = "Send it again in a while."
    elif not ruling.waitable:
        remedy = (
            f"Nobody who could approve it (request {id}) is enrolled. The operator can run"
            " `narrows enrol`, or widen the grant: see `narrows log --suggest`."
        )
    refusal = Escalated(_code(needs), f"{proposal.action} is pending: {'; '.join(wants)}.", remedy)
    refusal.pending = id
    return refusal


def describe(need: Need, *, values: bool = True) -> str:
    value = f" {need.value:.200}" if values else ""
    match need.kind, need.value:
        case "approve", "asks":
            return "it always needs approval"
        case "approve", "repeat":
            return "it was sent before, and nobody knows whether it took effect"
        case "approve", argument:
            return f"`{argument:.80}` is outside the grant"
        case "endorse", _:
            return f"the grant does not name the target{value} of {need.subject:.200}"
        case "declassify", _:
            return f"the task holds {need.subject} data, which may not reach{value or ' there'}"
        case "role", _:
            return f"it needs approval from the role {need.subject}"
        case "second", _:
            return f"it needs a second approver{need.subject and ' from '}{need.subject}"
    return f"the verifier {need.subject} has to confirm it"


def _code(needs: tuple[Need, ...]) -> str:
    """Named for the weightiest of them."""
    kinds = {need.kind for need in needs}
    return next(f"needs.{kind}" for kind in _BY_WEIGHT if kind in kinds)


_BY_WEIGHT = ("endorse", "declassify", "approve", "role", "second", "attest")
