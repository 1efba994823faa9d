"""Approvals from a terminal. None of these is offered to a sandbox, so no agent enrols itself."""

import asyncio

import msgspec

from narrows.app.approvals import approvals, enrolment_link
from narrows.app.door import Visit, operation
from narrows.broker.approvals.approvers import Key
from narrows.broker.approvals.ceremony import Ceremony, Proof
from narrows.broker.approvals.sheet import Sheet, sheet
from narrows.contract.bundle import OPERATOR
from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused


@operation
async def pending(visit: Visit, id: str | None = None) -> list[Sheet]:
    service = approvals(visit.kernel)
    cases = [await service.case(visit.tenant, id)] if id else await service.cases(visit.tenant)
    return [await asyncio.to_thread(sheet, case) for case in cases]  # content can be large


@operation
async def signer(visit: Visit, id: str, person: str = "", for_task: int | None = None) -> Key:
    """The terminal key with which to approve. It refuses before anyone types a passphrase."""
    service = approvals(visit.kernel)
    case = await service.case(visit.tenant, id)
    need = case.need(for_task)
    keys = await service.approvers.keys(visit.tenant)
    mine = {key.person: key for key in keys if key.kind == "terminal"}  # the newest of each
    if not person and len(mine) > 1:
        able = mine.keys() & {
            p for n in ([need] if need else case.unmet) for p in case.could_meet(n)
        }
        if len(able) != 1:
            reason = f"Several people have a key here: {', '.join(mine)}."
            raise Refused("person.unknown", reason, "Say who you are with --as PERSON.")
        (person,) = able
    if (key := mine.get(person or next(iter(mine), ""))) is None:
        raise Refused(
            "key.unknown",
            f"{person[:80] + ' has no' if person else 'Nobody has a'} terminal key.",
            "Run `narrows enrol`, or approve with a passkey in `narrows console`.",
        )
    case.require_approvable(key.person, need)
    return key


@operation
async def begin(visit: Visit, id: str, person: str, for_task: int | None = None) -> Ceremony:
    service = approvals(visit.kernel)
    need = (await service.case(visit.tenant, id)).need(for_task)
    return await service.begin(visit.tenant, id, person, need)


@operation
async def finish(visit: Visit, proof: Object) -> list[str]:
    """What the request still waits for."""
    left = await approvals(visit.kernel).finish(visit.tenant, msgspec.convert(proof, Proof))
    conditions = sheet(left, content=False).conditions if left else ()
    return [f"{each.text}. {each.status}." for each in conditions if not each.met]


@operation
async def reject(visit: Visit, id: str) -> None:
    await approvals(visit.kernel).reject(visit.tenant, id, OPERATOR)


@operation
async def person(visit: Visit, name: str = "") -> str:
    return await approvals(visit.kernel).approvers.person(visit.tenant, name)


@operation
async def enrol(visit: Visit, person: str, public: str, locked: str) -> str:
    approvers = approvals(visit.kernel).approvers
    return (await approvers.add_terminal(visit.tenant, person, public, locked)).id


@operation
async def invite(visit: Visit, person: str) -> str:
    person = await approvals(visit.kernel).approvers.person(visit.tenant, person)
    return await enrolment_link(visit.kernel, visit.tenant, person)


@operation
async def keys(visit: Visit) -> list[Object]:
    return [_listed(key) for key in await approvals(visit.kernel).approvers.keys(visit.tenant)]


@operation
async def remove(visit: Visit, name: str) -> list[Object]:
    approvers = approvals(visit.kernel).approvers
    return [_listed(key) for key in await approvers.remove(visit.tenant, name)]


def _listed(key: Key) -> Object:
    return {"id": key.id, "person": key.person, "kind": key.kind, "created": key.created}
