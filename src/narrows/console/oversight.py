"""Tasks, the log, and the kill switch."""

from msgspec import Struct
from starlette.responses import Response

from narrows.audit import reader
from narrows.broker.revocations import EVERY_TENANT
from narrows.console.desk import Visitor
from narrows.console.events import event
from narrows.contract.canonical import Object
from narrows.contract.kinds import write_money
from narrows.contract.lease import STOP
from narrows.contract.refusal import Refused

_MAX_TASKS = 200


class Meter(Struct, frozen=True):
    name: str
    used: int
    limit: int
    text: str


async def tasks(visitor: Visitor) -> Response:
    broker, shown = visitor.desk.broker, []
    for entry in await broker.tasks.entries(visitor.tenant):
        if visitor.audits or entry.task.principal == visitor.person:
            task = await broker.tasks.describe(visitor.bundle, entry)
            if task["shared"] or task["expires"] > broker.clock.now():
                shown.append(task | {"meters": _meters(task)})
    return await visitor.page("tasks", tasks=shown[:_MAX_TASKS], total=len(shown))


async def log(visitor: Visitor) -> Response:
    broker, query = visitor.desk.broker, visitor.request.query_params
    asked = {name: query.get(name, "").strip() for name in ("text", "task", "refused")}
    await broker.log.flush()
    page = await reader.search(
        broker.store,
        visitor.tenant,
        text=asked["text"],
        task=asked["task"],
        refused=bool(asked["refused"]),
        before=query.get("before", ""),
    )
    events = [event(record) for record in page.records]
    return await visitor.page("log", events=events, asked=asked, next=page.next)


async def story(visitor: Visitor) -> Response:
    broker, id = visitor.desk.broker, visitor.request.path_params["id"]
    await broker.log.flush()
    records = await reader.story(broker.store, visitor.tenant, id)
    return await visitor.page("story", id=id, events=[event(record) for record in records])


async def switch(visitor: Visitor) -> Response:
    return await visitor.page("stop", everywhere=await _stopped_everywhere(visitor))


async def stop(visitor: Visitor) -> Response:
    """Anyone who is signed in may stop their own tenant: it can only take authority away."""
    broker = visitor.desk.broker
    await broker.stop(visitor.tenant)
    await broker.event(visitor.tenant, "stop", person=visitor.person)
    return visitor.go("stop")


async def resume(visitor: Visitor) -> Response:
    broker = visitor.desk.broker
    if await _stopped_everywhere(visitor):
        raise Refused("console.role", "The whole kernel is stopped.", "Run `narrows resume`.")
    if await visitor.stopped():
        await broker.event(visitor.tenant, "resume", person=visitor.person)
        await broker.resume(visitor.tenant)
    return visitor.go("stop")


async def _stopped_everywhere(visitor: Visitor) -> bool:
    broker = visitor.desk.broker
    return STOP in await broker.revocations.denied(EVERY_TENANT, broker.clock.now())


def _meters(task: Object) -> list[Meter]:
    """Calls and money always; the others once they are used."""
    meters = []
    for meter, limit in task["budget"].items():
        name, _, currency = meter.partition(":")
        used = task["used"].get(meter, 0)
        if currency:
            text = f"{write_money(used, currency)} of {write_money(limit, currency)}"
            meters.append(Meter(name, used, limit, text))
        elif used and name == "bytes":
            meters.append(
                Meter("data", used, limit, f"{used / 2**20:,.1f} of {limit / 2**20:,.0f} MiB")
            )
        elif used or name == "calls":
            meters.append(Meter(name, used, limit, f"{used:,} of {limit:,}"))
    return meters
