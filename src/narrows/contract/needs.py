"""What an escalated call needs, and who can meet each need (I3, I4)."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from narrows.contract.bundle import Bundle, Person
from narrows.contract.constraint import admits
from narrows.contract.grant import Limits
from narrows.contract.manifest import Tool
from narrows.contract.prepare import Prepared
from narrows.contract.request import Request, RequestHash


class Need(Struct, frozen=True, order=True):
    """One thing that must happen before a call may run.

    kind        subject     value
    approve     the action  why: "asks", "repeat", or the argument that is outside its limit
    endorse     a label     the target
    declassify  a class     the destination, as "KIND:NAME"
    role        a role
    second      a role, or nothing
    attest      a verifier
    """

    kind: Literal["approve", "endorse", "declassify", "role", "second", "attest"]
    subject: str = ""
    value: str = ""


class Approval(Struct, frozen=True):
    """A single-use grant from one person, made by a ceremony over one request."""

    id: str
    person: str
    request: RequestHash
    expires: float


class Attestation(Struct, frozen=True, forbid_unknown_fields=True):
    """A verifier's signed word on one request."""

    id: str
    verifier: str
    request: RequestHash
    records: dict[str, str]
    confirmed: bool
    time: float
    format: Literal[1] = 1


def inside(limits: Limits, tool: Tool, call: Prepared) -> Iterable[tuple[str, bool]]:
    """Whether each limited argument keeps to its limit."""
    for name, limit in limits.items():
        values = call.values(name)
        # Leaving content out lets the server choose it. Leaving a target out chooses none.
        optional = name in tool.arguments and tool.arguments[name].kind not in ("content", "money")
        yield name, all(admits(limit, value) for value in values) if values else optional


def holds(name: str, need: Need, bundle: Bundle, action: str, call: Prepared) -> bool:
    """Whether this person has the authority for `need`. No authority stands in for another."""
    if (person := bundle.people.get(name)) is None:
        return False
    match need.kind:
        case "endorse":
            return person.sole or need.subject in person.endorses
        case "declassify":
            return need.subject in bundle.classes and bundle.classes[need.subject].owner == name
        case "role" | "second" if need.subject:
            return need.subject in person.roles
        case "approve" | "second":
            return _may(person, bundle.tools[action], action, call)
    return False


def unmet(
    needs: Iterable[Need], approvers: set[str], bundle: Bundle, request: Request, call: Prepared
) -> list[Need]:
    def holders(need: Need) -> set[str]:
        return {name for name in approvers if holds(name, need, bundle, request.action, call)}

    def met(need: Need) -> bool:
        if need.kind != "second":
            return bool(holders(need))
        first = holders(Need("approve", request.action))
        return any(first - {second} for second in holders(need) - {request.principal})

    return sorted(need for need in needs if not met(need))


def _may(person: Person, tool: Tool, action: str, call: Prepared) -> bool:
    return person.sole or any(
        all(kept for _, kept in inside(limits, tool, call)) for limits in person.may.get(action, ())
    )
