"""I4: the one rendering of a pending request. The page and the terminal only lay it out.

Every string in a `Sheet` has been made visible, and none has been shortened.
"""

import re
import time
import unicodedata
from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec import Struct, structs

from narrows.broker.approvals.case import FOR_TASK, Case, State
from narrows.contract.canonical import Json, canonical
from narrows.contract.kinds import Value
from narrows.contract.manifest import UNDECLARED
from narrows.contract.needs import Need
from narrows.wire.roles import Origin
from narrows.wire.visible import visible

_LIKE_LATIN = {"ARMENIAN", "CHEROKEE", "COPTIC", "CYRILLIC", "GREEK", "LISU"}
_EDGE_SPACES = re.compile(r"\A +|(?<! ) +\Z")


class Field(Struct, frozen=True, kw_only=True):
    name: str
    kind: str  # of target, or else "text" or "JSON"
    content: bool = False  # it is not one target
    value: str
    origin: str
    vouched: str = ""  # what, besides the agent, speaks for it
    on_record: str = ""  # set only if the records hold another value
    doubted: bool = False  # it is one of the reasons for asking
    spelled: bool = False  # it holds characters that had to be spelled out


class Condition(Struct, frozen=True, kw_only=True):
    text: str
    status: str
    met: bool
    failed: bool = False
    for_task: str = ""  # what meeting it for the whole task would mean, where that is possible


class Sheet(Struct, frozen=True, kw_only=True):
    id: str
    state: State
    action: str
    agent: str
    principal: str
    task: str
    hash: str
    asked: float
    expires: float
    fields: tuple[Field, ...]
    conditions: tuple[Condition, ...]  # one for each need, in order
    particulars: tuple[tuple[str, str], ...]  # the rest of the canonical request


def sheet(case: Case, *, content: bool = True) -> Sheet:
    """Without `content`, it is a line of a list, and nothing can be approved from it."""
    request, task = case.pending.request, case.pending.task
    particulars = [
        ("Server", request.audience),
        ("Tenant", request.tenant),
        ("Task", " > ".join((*task.ancestors, task.id))),
        ("Grant", " > ".join(task.grants)),
        *(("Relies on", f"{name}, version {version}") for name, version in request.records.items()),
        ("Request", request.reservation),
        (f"Hash (v{request.version})", request.hash),
    ]
    return Sheet(
        id=case.intent.id,
        state=case.state,
        action=exact(request.action),
        agent=exact(request.actor),
        principal=exact(request.principal),
        task=task.id,
        hash=request.hash,
        asked=case.pending.asked,
        expires=case.expires,
        fields=tuple(_fields(case, content)),
        conditions=tuple(_condition(case, need) for need in case.pending.needs),
        particulars=tuple((name, exact(value)) for name, value in particulars),
    )


def exact(text: str) -> str:
    """For targets and names: nothing but ASCII is shown as itself."""
    shown = visible(text, exact=True)
    return _EDGE_SPACES.sub(lambda spaces: "⟨U+0020⟩" * len(spaces[0]), shown)


def prose(text: str) -> str:
    """For content: any language reads as itself, but a word that passes for Latin is spelled."""
    if text.isascii():
        return visible(text, lines=True)
    pieces = re.split(r"(\S+)", text)
    return "".join(visible(piece, exact=_disguised(piece), lines=True) for piece in pieces)


def _disguised(word: str) -> bool:
    if word.isascii():
        return False
    letters = [letter for letter in word if letter.isalpha() or letter.isdecimal()]
    scripts = {unicodedata.name(letter, "").partition(" ")[0] for letter in letters}
    styled = any(not c.isascii() and unicodedata.normalize("NFKC", c).isascii() for c in letters)
    return styled or bool("LATIN" in scripts and scripts & _LIKE_LATIN)


def _fields(case: Case, content: bool) -> Iterator[Field]:
    """The targets, implicit ones too, and then every argument that they do not show in full."""
    call, arguments = case.pending.call, case.pending.request.arguments
    for target in call.targets:
        yield _target(case, target)
    shown = Counter(target.argument for target in call.targets)
    for name, raw in arguments.items() if content else ():
        items = (raw or [None]) if isinstance(raw, list) else [raw]
        if shown[name] != len(items) or any(isinstance(i, list | dict) for i in items):
            value = prose(raw) if isinstance(raw, str) else _json(raw)
            yield Field(
                name=exact(name),
                kind="text" if isinstance(raw, str) else "JSON",
                content=True,
                value=value,
                origin=_origin(case.pending.origins.get(name)),
                doubted=Need("approve", case.pending.request.action, name) in case.needs,
                spelled="⟨" in value,
            )


def _json(raw: Json) -> str:
    return prose(msgspec.json.format(canonical(raw)).decode())


def _target(case: Case, target: Value) -> Field:
    pending, name = case.pending, target.argument
    tool = case.bundle.tools[pending.request.action]
    lookup = tool.arguments.get(name, UNDECLARED).lookup
    origin = pending.origins.get(name) or pending.origins.get(name.partition(".")[0])
    reasons = (
        Need("endorse", tool.label(name), target.text),
        Need("approve", pending.request.action, name),
    )
    field = Field(
        name=exact(name),
        kind=target.kind,
        value=(value := exact(target.text)),
        origin=exact(f"Not an argument: narrows found it with {lookup.action}")
        if lookup
        else _origin(origin),
        vouched=exact("; ".join(map(_source, sorted(target.sources)))),
        doubted=any(reason in case.needs for reason in reasons),
        spelled="⟨" in value,
    )
    if name in pending.on_record and "matches" not in target.sources:
        return structs.replace(field, on_record=exact(pending.on_record[name]), doubted=True)
    return field


def _source(source: str) -> str:
    kind, _, name = source.partition(":")
    return {
        "matches": "Matches the record",
        "records": f"Listed in {name}",
        "lookup": f"Found by the lookup {name}",
        "created": "Made by this task",
    }.get(kind, source)


def _origin(origin: Origin | None) -> str:
    return exact(f"Untrusted, from {_trail(origin)}") if origin else "Written by the agent"


def _trail(origin: Origin) -> str:
    here = f"{origin.action} ({origin.field or 'its result'}, log {origin.decision})"
    earlier = " and ".join(dict.fromkeys(map(_trail, origin.earlier)))
    return f"{here}, which read {earlier}" if earlier else here


def _condition(case: Case, need: Need) -> Condition:
    met, failed = need not in case.unmet, False
    if need.kind == "attest":
        status = "Waiting for its answer"
        for attestation in case.attestations:
            if attestation.verifier == need.subject:
                failed = not attestation.confirmed
                status = f"{'Denied' if failed else 'Confirmed'} at {clock_time(attestation.time)}"
    else:
        given = sorted(person for person in case.approvers if case.has_part(person, need))
        said = [f"Approved by {' and '.join(given)}"] if given else []
        if met and not given:
            said = [f"Given for this task by {case.standing[need]}"]
        if not met:
            able = [
                p if p in case.enrolled else f"{p} (not enrolled)" for p in case.could_meet(need)
            ]
            said.append(f"Waiting for {' or '.join(able)}" if able else "Nobody has this authority")
        status = ". ".join(said)
    return Condition(
        text=exact(wanted(need)),
        status=exact(status),
        met=met,
        failed=failed,
        for_task=exact(_for_task(need)) if need.kind in FOR_TASK else "",
    )


def wanted(need: Need) -> str:
    match need.kind, need.value:
        case "approve", "asks":
            return "Approve the action, which always needs a person"
        case "approve", "repeat":
            return "Approve sending it AGAIN: it was sent before, and may have taken effect"
        case "approve", argument:
            return f"Approve the {argument}, which is beyond the agent's grant"
        case "endorse", target:
            return f"Endorse {target} as {need.subject}"
        case "declassify", destination:
            return f"Let {need.subject} data reach {destination}"
        case "role", _:
            return f"Approval from the role {need.subject}"
        case "second", _:
            return f"Two different approvers{need.subject and ', the second from '}{need.subject}"
    return f"Confirmation by the verifier {need.subject}"


def _for_task(need: Need) -> str:
    if need.kind == "endorse":
        return f"The agent may use {need.value} as {need.subject} in any call, with any content."
    return f"The agent may send any {need.subject} data to {need.value}, in any call."


def clock_time(seconds: float) -> str:
    return time.strftime("%H:%M %Z", time.localtime(seconds))
