import asyncio

from narrows.app.door import Visit, operation
from narrows.audit import reader
from narrows.audit.record import Record
from narrows.audit.verify import Verified, verify_store
from narrows.contract.canonical import Object
from narrows.contract.signed import key_set


@operation
async def search(visit: Visit, task: str, refused: bool, text: str, limit: int) -> list[Record]:
    """The newest that match, oldest first."""
    await visit.kernel.log.flush()
    found: list[Record] = []
    before = ""
    while len(found) < limit:
        page = await reader.search(
            visit.kernel.store,
            visit.tenant,
            task=task,
            refused=refused,
            text=text,
            before=before,
            limit=min(limit - len(found), 1000),
        )
        found += page.records
        if not (before := page.next):
            break
        await asyncio.sleep(0)  # calls go on meanwhile
    return found[::-1]


@operation
async def suggest(visit: Visit, task: str) -> list[Object]:
    from narrows.audit.suggest import suggest

    bundle = await visit.kernel.bundles.current(visit.tenant)
    refusals = [r for r in await search(visit, task, True, "", 1000) if r.bundle == bundle.version]
    return [
        {"table": each.table, "line": each.line(), "refusals": each.refusals}
        for each in suggest(bundle, refusals)
    ]


@operation
async def explain(visit: Visit, id: str) -> list[Record]:
    await visit.kernel.log.flush()
    return await reader.story(visit.kernel.store, visit.tenant, id)


@operation
async def verify(visit: Visit) -> list[Verified]:
    kernel = visit.kernel
    await kernel.log.checkpoint()
    keys = key_set(await kernel.log_keys.public(visit.tenant))
    return await verify_store(kernel.store, visit.tenant, keys, kernel.log.heads)
