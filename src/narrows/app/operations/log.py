import asyncio
import secrets

from msgspec import structs

from narrows.app.door import Visit, operation
from narrows.app.kernel import Kernel
from narrows.app.premises import customer_key
from narrows.audit import export as exports
from narrows.audit import reader
from narrows.audit.allowlist import Allowlist, chosen
from narrows.audit.record import Record
from narrows.audit.verify import Verified, verify_store
from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused
from narrows.contract.signed import key_set
from narrows.wire.customer import CustomerKey
from narrows.wire.files import write_durably
from narrows.wire.vendor import Asked, Query, Vendor

_LINES = 500  # in one item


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


@operation
async def export(visit: Visit, fields: list[str]) -> None:
    """Sends the lines as items. The roots are noted in the home, for checks with no kernel."""
    kernel, tenant, allowed = visit.kernel, visit.tenant, visit.kernel.premises.fields
    allowlist = Allowlist(kernel.part(_export_key), chosen(fields or allowed, allowed))
    await kernel.log.checkpoint()
    lines: list[Object] = []
    async for line in exports.export(
        kernel.store, kernel.log_keys, kernel.log.heads, allowlist, tenant, kernel.clock.now()
    ):
        if len(lines) == _LINES:
            await visit.send(lines)
            lines = []
        lines.append(line)
    await visit.send(lines)
    for root in await kernel.log_keys.roots.public(tenant):
        write_durably(kernel.home / "roots" / root["kid"], b"")


@operation
async def evidence(visit: Visit, who: str, why: str, since: float) -> None:
    """Sends, as items, what every point has given control. Gaps are named."""
    kernel, tenant = visit.kernel, visit.tenant
    if (key := kernel.premises.customer) is None:
        reason = "With no customer key, control is given no evidence."
        raise Refused("customer.key", reason, "Set NARROWS_CUSTOMER_KEY_FILE.")
    query, chain, last = Query(who=who, why=why, since=since), "", 0
    while batches := await _office(kernel).evidence(tenant, query):
        for batch in batches:
            records = exports.unseal(key, tenant, batch)
            if batch.chain == chain and batch.first > last + 1:
                gap = {"kind": "gap", "id": f"{chain}-{last + 1}", "count": batch.first - last - 1}
                records.insert(0, gap)
            await visit.send(records)
            chain, last = batch.chain, batch.last
        query = structs.replace(query, after=(chain, batches[-1].first))


@operation
async def queries(visit: Visit) -> list[Asked]:
    return await _office(visit.kernel).queries(visit.tenant)


def _office(kernel: Kernel) -> Vendor:
    if kernel.role == "gateway":
        raise Refused("fleet.role", "This is the gateway.", "Run that at a broker.")
    return kernel.control


def _export_key(kernel: Kernel) -> CustomerKey:
    if kernel.premises.customer:
        return kernel.premises.customer
    if not (file := kernel.home / "export.key").exists():
        write_durably(file, secrets.token_hex(32).encode())
    return customer_key(file)
