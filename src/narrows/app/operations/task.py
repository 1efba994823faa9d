from narrows.app.door import Visit, operation
from narrows.contract.bundle import OPERATOR
from narrows.contract.canonical import Object


@operation
async def start(visit: Visit, grant: str, agent: str, principal: str | None) -> Object:
    broker = visit.kernel.broker
    task = await broker.start(visit.tenant, grant, agent, principal or OPERATOR)
    return {"id": task.id, "grant": grant, "credential": await broker.credentials.issue(task)}


@operation
async def listing(visit: Visit, closed: bool) -> list[Object]:
    broker = visit.kernel.broker
    bundle = await visit.kernel.bundles.current(visit.tenant)
    entries = await broker.tasks.entries(visit.tenant, closed=closed)
    return [await broker.tasks.describe(bundle, entry) for entry in entries]


@operation
async def renew(visit: Visit, id: str | None, grant: str) -> str:
    id = id or await _shared(visit, grant)
    await visit.kernel.broker.renew(visit.tenant, id)
    return id


@operation
async def end(visit: Visit, id: str | None, grant: str) -> str:
    id = id or await _shared(visit, grant)
    await visit.kernel.broker.end(visit.tenant, id)
    return id


async def _shared(visit: Visit, grant: str) -> str:
    bundle = await visit.kernel.bundles.current(visit.tenant)
    return (await visit.kernel.broker.tasks.shared(bundle, grant, "local", OPERATOR)).id
