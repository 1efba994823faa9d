"""An effect has a record before it happens, and happens once."""

import asyncio

import pytest

from narrows.contract.refusal import Refused
from narrows.wire.upstream import Unsent
from tests.point.shop import PING, SEND, Slow, start

pytestmark = pytest.mark.both_stores

PAYMENT = {"to": "v-1", "amount": "5 USD"}


async def test_no_record_no_effect(world):
    task = await start(world, PING + SEND)
    await world.kernel.store.one("ALTER TABLE log RENAME TO away")
    assert (await world.refused(task, "notes.ping")).code == "store.unavailable"
    assert (await world.refused(task, "pay.send", **PAYMENT)).code == "store.unavailable"
    await world.kernel.store.one("ALTER TABLE away RENAME TO log")
    assert await world.call(task, "pay.send", **PAYMENT) == "ok"


async def test_a_repeat_joins_the_running_effect(world):
    task, slow = await start(world, SEND), Slow(world, "pay.send")
    first = await slow.begin(world.call(task, "pay.send", **PAYMENT))
    repeats = [world.call(task, "pay.send", to="v-1", amount="5.00 usd") for _ in range(3)]
    waiting, wait = asyncio.Semaphore(0), world.broker.wait
    world.broker.wait = lambda *terms: waiting.release() or wait(*terms)
    together = asyncio.gather(first, *repeats)
    for _ in repeats:
        await waiting.acquire()
    slow.go.set()
    assert await together == ["late"] * 4
    assert len(world.servers.calls) == 1


async def test_the_same_effect_can_be_asked_for_again_once_it_is_answered(world):
    task = await start(world, SEND)
    await world.call(task, "pay.send", **PAYMENT)
    await world.call(task, "pay.send", **PAYMENT)
    assert len(world.servers.calls) == 2


async def test_a_reply_that_found_no_caller_is_kept_for_the_retry(world):
    task = await start(world, SEND)
    world.servers.answers["pay.send"] = "receipt 1"
    await world.point.call(task, "pay.send", PAYMENT, gone=lambda: True)
    world.servers.answers["pay.send"] = "receipt 2"
    assert await world.call(task, "pay.send", **PAYMENT) == "receipt 1"
    assert len(world.servers.calls) == 1


@pytest.mark.parametrize("how", ["cancelled", "kernel restarted"])
async def test_after_an_unknown_outcome_a_repeat_needs_a_person(world, how):
    task, slow = await start(world, SEND), Slow(world, "pay.send")
    running = await slow.begin(world.call(task, "pay.send", **PAYMENT))
    if how == "kernel restarted":
        await world.broker.intents.recover()
        assert "sent before" in (await world.refused(task, "pay.send", **PAYMENT)).reason
    running.cancel()
    await asyncio.wait([running])
    for _ in range(2):  # the request for approval expires, and the doubt stays
        assert "sent before" in (await world.refused(task, "pay.send", **PAYMENT)).reason
        world.advance(1000)


async def test_an_effect_that_was_never_sent_can_be_retried_and_costs_no_money(world):
    task = await start(world, SEND + 'budget.spend = "5 USD"')

    async def down(cleared):
        raise Unsent("server.down", "It did not start.")

    with pytest.raises(Unsent):
        await world.point.call(task, "pay.send", PAYMENT, down)
    assert await world.call(task, "pay.send", **PAYMENT) == "ok"


async def test_an_error_inside_the_kernel_denies(world):
    task = await start(world, SEND)
    world.broker.authorizer.labels = None
    refusal = await world.refused(task, "pay.send", **PAYMENT)
    assert (type(refusal), refusal.code) == (Refused, "kernel.error")
