import pytest

from narrows.audit.log import Log
from narrows.audit.reader import search, story
from narrows.audit.record import GENESIS, Record, chained
from narrows.audit.verify import verify_store
from narrows.contract.refusal import Refused
from narrows.contract.signed import key_set
from tests.point.shop import PING, SEND, start
from tests.world import TENANT

pytestmark = pytest.mark.both_stores


@pytest.fixture
async def task(world):
    task = await start(world, PING + SEND)
    for n in range(5):
        await world.call(task, "notes.ping", text=f"canary {n}")
    await world.kernel.log.checkpoint()
    return task


async def verified(world):
    kernel = world.kernel
    keys = key_set(await kernel.log_keys.public(TENANT))
    return await verify_store(kernel.store, TENANT, keys, kernel.log.heads)


async def test_an_untouched_log_verifies_and_holds_no_content(world, task):
    [chain] = await verified(world)
    assert chain.records == chain.signed == 12
    assert not (await search(world.kernel.store, TENANT, text="canary")).records


@pytest.mark.parametrize(
    "statements",
    [
        ["UPDATE log SET body = replace(body, 'allow', 'deny') WHERE seq = 5"],
        ["DELETE FROM log WHERE seq = 5"],
        ["UPDATE log SET seq = 13 WHERE seq = 5"],
        ["DELETE FROM log WHERE seq > 9", "DELETE FROM checkpoints"],
        ["DELETE FROM log", "DELETE FROM checkpoints", "DELETE FROM chains"],
    ],
    ids=["edit", "gap", "reordering", "truncation", "everything"],
)
async def test_tampering_is_noticed_even_after_the_log_has_grown_again(world, task, statements):
    kernel = world.kernel
    for sql in statements:
        await kernel.store.one(sql)
    restarted = Log(kernel.store, kernel.log_keys, "local", kernel.log.heads, kernel.clock)
    for _ in range(20):
        await restarted.write(Record(tenant=TENANT, kind="resume"))
    await restarted.checkpoint()
    with pytest.raises(Refused) as caught:
        await verified(world)
    assert caught.value.code == "log.broken"


async def test_a_chain_that_is_hashed_anew_fails_its_signature(world, task):
    store, hash = world.kernel.store, GENESIS
    for seq, body in await store.all("SELECT seq, body FROM log ORDER BY seq"):
        hash = chained(hash, (body := body.replace("notes.ping", "notes.pong")).encode())
        await store.one("UPDATE log SET body = $1, hash = $2 WHERE seq = $3", body, hash, seq)
    with pytest.raises(Refused, match="not those that were signed"):
        await verified(world)


async def test_repeated_denials_are_counted_in_one_record(world, task):
    [id] = {(await world.refused(task, "notes.write")).id for _ in range(40)}
    await world.kernel.log.checkpoint()
    records = (await search(world.kernel.store, TENANT, text=id)).records
    assert [(each.kind, each.detail.get("count")) for each in records] == [
        ("repeats", 39),
        ("decision", None),
    ]


async def test_pages_give_each_record_once_and_only_to_its_tenant(world, task):
    store, ids, before = world.kernel.store, [], ""
    while True:
        page = await search(store, TENANT, before=before, limit=5)
        ids += [int(record.id.partition("-")[2]) for record in page.records]
        if not (before := page.next):
            break
    assert ids == list(range(12, 0, -1))
    with pytest.raises(Refused, match="nothing on"):
        await story(store, "other", page.records[0].id)


async def test_a_story_has_a_calls_outcome_but_not_other_calls_to_the_same_target(world, task):
    for amount in ("1 USD", "2 USD"):
        await world.call(task, "pay.send", to="v-1", amount=amount)
    await world.kernel.log.flush()
    outcome = (await search(world.kernel.store, TENANT, limit=1)).records[0]
    told = await story(world.kernel.store, TENANT, outcome.cause)
    assert [(each.kind, each.outcome) for each in told] == [
        ("decision", "allow"),
        ("outcome", "done"),
    ]
