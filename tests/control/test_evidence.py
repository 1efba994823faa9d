import pytest
from msgspec import structs

from narrows.audit.allowlist import Allowlist
from narrows.audit.export import ship, unseal
from narrows.audit.record import Record
from narrows.contract.bundle import Bundle
from narrows.contract.refusal import Refused
from narrows.contract.signed import key_set, verify
from narrows.control.control import Control
from narrows.wire.bundles import Bundles
from narrows.wire.customer import CustomerKey
from narrows.wire.roles import Unreachable
from narrows.wire.vendor import Query, SealedBundle

pytestmark = pytest.mark.both_stores
KEY, ASKING = CustomerKey([b"k" * 32]), Query(who="dana", why="an audit")


@pytest.fixture
def control(world):
    return Control(world.kernel.store, world.kernel.control.keyring, world.kernel.clock, "eu")


async def write(world, control, tenant="a", *, count=1, region="eu", fields=("kind",)):
    for _ in range(count):
        await world.kernel.log.write(Record(tenant=tenant, kind="resume", task="t"))
    await ship(world.kernel.store, control, Allowlist(KEY, fields), region, 30)


async def read(control, tenant="a", key=KEY):
    batches = await control.evidence(tenant, ASKING)
    return [record for batch in batches for record in unseal(key, tenant, batch)]


async def test_each_record_arrives_once_though_an_answer_is_lost(world, control):
    class Lossy:
        region = control.region

        async def deposit(self, *arguments):
            await control.deposit(*arguments)
            raise Unreachable("kernel.control_unreachable", "No answer.")

    with pytest.raises(Unreachable):
        await write(world, Lossy(), count=2)
    await write(world, control, count=2)
    records = await read(control)
    assert [record.pop("id").partition("-")[2] for record in records] == ["1", "2", "3", "4"]
    assert records == [{"kind": "resume"}] * 4


async def test_nothing_leaves_for_another_region_and_control_takes_nothing_from_one(world, control):
    class Elsewhere:  # it has no `deposit`
        region = control.region

    with pytest.raises(Refused, match="region `us` cannot go to control in `eu`"):
        await write(world, Elsewhere(), region="us")
    await write(world, control)
    [batch] = await control.evidence("a", ASKING)
    with pytest.raises(Refused, match="region"):
        await control.deposit("b", "us", 30, batch)


async def test_a_tenant_reads_only_its_own_and_only_with_its_key(world, control):
    await write(world, control, "a", count=2)
    await write(world, control, "b")
    assert [len(await read(control, tenant)) for tenant in "abc"] == [2, 1, 0]
    assert await read(control, key=CustomerKey([b"n" * 32, b"k" * 32]))
    [batch] = await control.evidence("a", ASKING)
    for key, tenant in ((KEY, "b"), (CustomerKey([b"n" * 32]), "a")):
        with pytest.raises(Refused, match="not sealed under"):
            unseal(key, tenant, batch)
    with pytest.raises(Refused, match="another's place"):
        unseal(KEY, "a", structs.replace(batch, first=2))


async def test_every_query_is_on_record_and_needs_a_reason(world, control):
    await write(world, control)
    await read(control)
    with pytest.raises(Refused, match="why"):
        await control.evidence("a", Query(who="dana", why=" "))
    assert [(each.query, each.batches) for each in await control.queries("a")] == [(ASKING, 1)]
    assert await control.queries("b") == []


async def test_evidence_is_deleted_when_its_time_is_up(world, control):
    await write(world, control)
    world.advance(29 * 86_400)
    await write(world, control)
    world.advance(2 * 86_400)
    assert len(await read(control)) == 1
    await control.tidy()
    assert await world.kernel.store.one("SELECT count(*) FROM evidence") == (1,)


async def test_control_can_neither_make_up_a_sealed_bundle_nor_bring_back_an_old_one(control):
    def holder():
        return Bundles(control, customer=KEY)

    for folder in ("/wide", "/narrow"):
        await holder().publish(control, Bundle(tenant="a", folder=folder), 0)
    assert (await holder().current("a")).folder == "/narrow"
    keys = key_set(await control.keys("a"))
    old, _ = verify(await control.bundle("a", 1), "narrows-sealed-bundle+jws", keys, SealedBundle)
    await control.publish_sealed("a", 3, old.sealed)
    with pytest.raises(Refused, match="not the current one"):
        await holder().current("a")
    await control.publish(Bundle(tenant="a"))
    with pytest.raises(Refused, match="No trusted key"):
        await holder().current("a")
    with pytest.raises(Refused, match="applied meanwhile"):
        await control.publish_sealed("a", 4, old.sealed)
