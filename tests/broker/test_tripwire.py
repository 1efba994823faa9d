import pytest
from hypothesis import given
from hypothesis import strategies as st

from narrows.audit import reader
from narrows.contract.grant import Asked, Budget, Grant, narrow
from narrows.contract.refusal import Refused
from narrows.wire.upstream import Unsent
from tests.point.shop import PING, SEND, SERVERS, start
from tests.world import TENANT

WIRED = f"{PING}{SEND}tripwire = 4\n"


async def child_of(world, parent):
    asked = Asked(
        allow={"notes.ping": ({},)}, budget=Budget(calls=20, requests=0, tokens=0, bytes=0)
    )
    return await world.broker.tasks.delegate(
        await world.kernel.bundles.current(TENANT), parent, asked
    )


async def probe(world, task, times):
    for _ in range(times):
        assert (await world.refused(task, "notes.write", path="x")).code == "grant.action"


@pytest.mark.both_stores
async def test_refusals_of_every_kind_suspend_a_task_until_it_is_renewed(world):
    task = await start(world, WIRED)
    other = await world.task()
    await world.refused(task, "no.such")
    await world.refused(task, "pay.send", to="v-1", amount="lots")
    await world.point.refuse(task, "", Refused("request.malformed", "It is not JSON."))
    await world.call(task, "notes.ping")
    assert (await world.refused(task, "pay.send", to="x", amount="1 USD")).outcome == "escalate"

    await world.broker.tidy()
    assert (await world.refused(task, "notes.ping")).code == "suspended"
    assert (await world.refused(task, "pay.send", to="v-1", amount="1 USD")).code == "suspended"
    await world.call(other, "notes.ping")
    records = (await reader.search(world.kernel.store, TENANT, task=task.id)).records
    assert [each.code for each in records if each.kind == "alert"] == ["tripwire"]

    await world.broker.renew(TENANT, task.id)
    await probe(world, task, 3)
    await world.call(task, "notes.ping")


async def test_without_a_tripwire_no_number_of_refusals_suspends(world):
    task = await start(world, PING)
    await probe(world, task, 30)
    await world.call(task, "notes.ping")


async def test_a_failing_server_is_not_held_against_the_task(world):
    async def down(cleared):
        raise Unsent("server.failed", "It is down.")

    task, world.servers.answers["notes.ping"] = await start(world, WIRED), down
    for _ in range(6):
        with pytest.raises(Refused, match="down"):
            await world.call(task, "notes.ping")


async def test_children_share_their_parents_count(world):
    parent = await start(world, WIRED)
    children = [await child_of(world, parent) for _ in range(3)]
    await probe(world, children[0], 2)
    await probe(world, children[1], 2)
    for each in (parent, *children):
        assert (await world.refused(each, "notes.ping")).code == "suspended"


async def test_a_tripwire_that_is_applied_later_reaches_a_live_task(world):
    task = await start(world, PING)
    await world.apply(f"{SERVERS}\n[grants.default]\n{WIRED}")
    await probe(world, task, 4)
    assert (await world.refused(task, "notes.ping")).code == "suspended"


@pytest.mark.both_stores
async def test_an_ended_task_leaves_no_suspension_behind(world):
    task = await start(world, WIRED)
    await probe(world, task, 4)
    await world.broker.end(TENANT, task.id)
    await world.broker.tidy()
    assert f"suspended:{task.id}" not in await world.broker.revocations.denied(TENANT, 0)
    assert (await world.refused(task, "notes.ping")).code == "task.ended"


@given(*[st.none() | st.integers(1, 5)] * 2)
def test_delegation_never_loosens_a_tripwire(ours, theirs):
    parent, policy = Grant(depth=1, tripwire=ours), Grant(tripwire=theirs)
    child = narrow(parent, Asked(allow={}, budget=Budget()), policy)
    assert child.tripwire == min(filter(None, (ours, theirs)), default=None)
    assert child.within(parent) and Grant().within(parent) == (ours is None)
