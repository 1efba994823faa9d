"""I5, at one point."""

import pytest

from narrows.contract.refusal import Refused
from narrows.wire.roles import Unreachable
from tests.point.shop import PING, SEND, Slow, start
from tests.world import TENANT

pytestmark = pytest.mark.both_stores

PAYMENT = {"to": "v-1", "amount": "5 USD"}


@pytest.mark.parametrize("kind", ["task", "grant", "agent", "server", "key", "policy"])
async def test_a_revocation_has_landed_when_it_returns(world, kind):
    task = await start(world, PING)
    await world.call(task, "notes.ping")
    key = (await world.kernel.bundles.current(TENANT)).key
    ids = {"task": task.id, "grant": "default", "agent": "agent", "server": "notes"}
    await world.broker.revoke(TENANT, kind, (ids | {"key": key, "policy": "1"})[kind])
    assert (await world.refused(task, "notes.ping")).code == f"revoked.{kind}"
    await world.kernel.stop()
    await world.kernel.resume()
    world.advance(3600)
    await world.broker.tidy()
    assert (await world.refused(task, "notes.ping")).code.startswith("revoked.")


async def test_an_effect_is_refused_even_if_no_news_reaches_the_point(world):
    task = await start(world, SEND)
    await world.call(task, "pay.send", **PAYMENT)
    world.broker.on_change.clear()
    await world.broker.revoke(TENANT, "server", "pay")
    assert (await world.refused(task, "pay.send", **PAYMENT)).code == "revoked.server"


async def test_with_no_new_lease_only_r0_runs_and_only_for_the_grace(world):
    task = await start(world, PING + 'allow."notes.write" = {}')
    await world.call(task, "notes.write")

    async def unreachable(tenant, nonce):
        raise ConnectionError

    world.broker.lease = unreachable
    world.advance(61)
    await world.call(task, "notes.ping")
    assert (await world.refused(task, "notes.write")).code == "kernel.lease_in_grace"
    world.advance(30)
    assert (await world.refused(task, "notes.ping")).code == "kernel.broker_unreachable"


async def test_a_broker_that_is_long_cut_off_from_control_starts_nothing_but_revokes(world):
    task = await start(world, PING)

    async def unreachable(tenant):
        raise Unreachable("kernel.control_unreachable", "The link is cut.")

    world.kernel.control.current = unreachable
    world.advance(50)
    await world.task()
    world.advance(41)
    with pytest.raises(Refused, match="lease expired"):
        await world.task()
    await world.broker.revoke(TENANT, "task", task.id)
    assert (await world.broker.tasks.get(TENANT, task.id)).state == "revoked"


async def test_a_rolled_back_bundle_is_refused_until_a_new_one_is_signed(world):
    task = await start(world, PING)
    await start(world, "")
    await world.kernel.store.one("DELETE FROM bundles WHERE version = 2")
    await world.broker.changed(TENANT)
    assert (await world.refused(task, "notes.ping")).code == "lease.rollback"
    assert await world.call(await start(world, PING), "notes.ping") == "ok"


async def test_a_stop_cuts_a_read(world):
    task, slow = await start(world, PING), Slow(world, "notes.ping")
    running = await slow.begin(world.call(task, "notes.ping"))
    await world.kernel.stop()
    with pytest.raises(Refused, match="stopped"):
        await running
    assert not slow.finished


async def test_a_stop_lets_a_sent_effect_complete_and_withholds_its_result(world):
    task, slow = await start(world, SEND), Slow(world, "pay.send")
    running = await slow.begin(world.call(task, "pay.send", **PAYMENT))
    await world.kernel.stop()
    slow.go.set()
    with pytest.raises(Refused, match="already run"):
        await running
    await world.kernel.resume()
    assert await world.call(task, "pay.send", **PAYMENT) == "late"
    assert len(world.servers.calls) == 1


async def test_a_stop_needs_no_store(world):
    task = await start(world, PING)
    await world.kernel.store.one("ALTER TABLE log RENAME TO away")
    if not world.kernel.store.shared:
        await world.kernel.store.one("PRAGMA query_only = ON")
    await world.kernel.stop()
    assert (await world.refused(task, "notes.ping")).code == "stopped"
    assert (world.kernel.home / "stopped").exists() != world.kernel.store.shared
