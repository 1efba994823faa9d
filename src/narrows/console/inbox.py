"""Pending requests. A person sees those that they have authority over, or that act for them."""

import asyncio
from contextlib import suppress

from starlette.responses import JSONResponse, Response

from narrows.audit import reader
from narrows.audit.record import Record
from narrows.broker.approvals import passkeys
from narrows.broker.approvals.case import Case
from narrows.broker.approvals.service import not_pending
from narrows.broker.approvals.sheet import sheet
from narrows.console.desk import Visitor
from narrows.console.entry import proof_of
from narrows.console.events import event
from narrows.contract.canonical import digest
from narrows.contract.needs import Need
from narrows.contract.refusal import Refused

_MAX_OFFERS = 50  # of links to meet a need for the whole task


async def inbox(visitor: Visitor) -> Response:
    cases = await _cases(visitor)
    rows = [
        (await asyncio.to_thread(sheet, case, content=False), not _obstacle(visitor, case))
        for case in cases
    ]
    return await visitor.page(
        "inbox",
        mine=[row for row, mine in rows if mine],
        others=[row for row, mine in rows if not mine],
        pulse=_pulse(cases),
    )


async def pulse(visitor: Visitor) -> Response:
    """Changes when the inbox, or one request, does."""
    return JSONResponse(_pulse(await _cases(visitor, visitor.request.query_params.get("id"))))


async def request_page(visitor: Visitor) -> Response:
    id = visitor.request.path_params["id"]
    if not (cases := await _cases(visitor, id)):
        return await _settled(visitor, id)
    case, index = cases[0], _index(visitor.request.query_params.get("for-task", ""))
    return await visitor.page(
        "request",
        sheet=await asyncio.to_thread(sheet, case),
        for_task=index,
        obstacle=_obstacle(visitor, case, case.need(index)),
        lasting=[
            n
            for n, need in enumerate(case.pending.needs[:_MAX_OFFERS])
            if need in case.unmet and not _obstacle(visitor, case, need)
        ],
        has_passkey=bool(await _passkeys(visitor)),
        pulse=_pulse(cases),
    )


async def begin(visitor: Visitor) -> Response:
    desk, case = visitor.desk, await _case(visitor)
    need = case.need(_index(visitor.field("for-task")))
    if not (publics := await _passkeys(visitor)):
        raise Refused("key.unknown", "You have no passkey.", "Run `narrows enrol --passkey`.")
    ceremony = await desk.approvals.begin(visitor.tenant, case.intent.id, visitor.person, need)
    options = passkeys.request_options(ceremony, desk.origin(), publics)
    return JSONResponse({"ceremony": ceremony.id, "options": options})


async def approve(visitor: Visitor) -> Response:
    await visitor.desk.approvals.finish(visitor.tenant, proof_of(visitor), visitor.desk.origin())
    return JSONResponse({})


async def reject(visitor: Visitor) -> Response:
    id = (await _case(visitor)).intent.id
    await visitor.desk.approvals.reject(visitor.tenant, id, visitor.person)
    return visitor.go(f"requests/{id}")


async def _cases(visitor: Visitor, id: str | None = None) -> list[Case]:
    cases = await visitor.desk.approvals.cases(visitor.tenant, id)
    return [case for case in cases if visitor.operates or case.concerns(visitor.person)]


async def _case(visitor: Visitor) -> Case:
    if cases := await _cases(visitor, id := visitor.request.path_params["id"]):
        return cases[0]
    raise not_pending(id)


async def _passkeys(visitor: Visitor) -> list[str]:
    keys = await visitor.desk.approvals.approvers.keys(visitor.tenant)
    return [key.public for key in keys if (key.person, key.kind) == (visitor.person, "passkey")]


def _obstacle(visitor: Visitor, case: Case, for_task: Need | None = None) -> Refused | None:
    try:
        case.require_approvable(visitor.person, for_task)
    except Refused as refusal:
        return refusal
    return None


def _index(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() and len(text) < 9 else None


def _pulse(cases: list[Case]) -> str:
    return digest("pulse", [[c.intent.id, c.state, len(c.unmet), len(c.approvers)] for c in cases])


async def _settled(visitor: Visitor, id: str) -> Response:
    """What came of it, for those who had a part in it. To others, it is as if it never was."""
    broker, story = visitor.desk.broker, list[Record]()
    await broker.log.flush()
    with suppress(Refused):
        story = await reader.story(broker.store, visitor.tenant, id)
    hashes = {record.request for record in story if record.detail.get("pending") == id} - {""}
    ids = {record.id for record in story if record.request in hashes}
    records = [record for record in story if record.id in ids or record.cause in ids]
    people = {name for each in records for name in (each.principal, each.detail.get("person"))}
    if not (visitor.audits or visitor.person in people):
        records = []
    outcomes = [record.outcome for record in records if record.kind != "repeats"]
    return await visitor.page(
        "settled",
        200 if records else 404,
        id=id,
        outcome=outcomes[-1] if outcomes else "",
        rejected="rejected" in outcomes,
        events=[event(record) for record in records],
    )
