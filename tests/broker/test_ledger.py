"""I6."""

import asyncio

import pytest

from narrows.contract.refusal import Refused
from tests.point.shop import PING, SEND, Slow, start
from tests.world import TENANT

pytestmark = pytest.mark.both_stores


async def test_racing_calls_get_exactly_the_budget(world):
    task = await start(world, PING + "budget.calls = 7")
    calls = (world.call(task, "notes.ping") for _ in range(50))
    refused = [
        each for each in await asyncio.gather(*calls, return_exceptions=True) if each != "ok"
    ]
    assert len(world.servers.calls) == 7
    assert {each.code for each in refused} == {"budget.calls"}
    assert f"narrows task renew {task.id}" in refused[0].remedy


async def test_refused_and_malformed_calls_are_not_free(world):
    task = await start(world, PING + "budget.calls = 2")
    await world.refused(task, "pay.send")
    await world.point.refuse(task, "", Refused("request.malformed", "Not JSON."))
    assert (await world.refused(task, "notes.ping")).code == "budget.calls"


async def test_time_runs_out_until_the_operator_renews_the_task(world):
    task = await start(world, PING + "budget = { minutes = 1, calls = 1 }")
    await world.call(task, "notes.ping")
    world.advance(61)
    assert (await world.refused(task, "notes.ping")).code == "budget.minutes"
    await world.broker.renew(TENANT, task.id)
    assert await world.call(task, "notes.ping") == "ok"


async def test_a_slot_is_held_only_while_a_call_runs(world):
    task, slow = await start(world, PING + "budget.concurrency = 1"), Slow(world, "notes.ping")
    running = await slow.begin(world.call(task, "notes.ping"))
    assert (await world.refused(task, "notes.ping")).code == "budget.concurrency"
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    slow.go.set()
    assert await world.call(task, "notes.ping") == "late"


async def test_payments_inside_the_grant_still_add_up_to_the_budget(world):
    task = await start(world, SEND + 'budget.spend = "150 USD"')
    await world.call(task, "pay.send", to="v-1", amount="100 USD")
    refusal = await world.refused(task, "pay.send", to="v-2", amount="50.01 USD")
    assert refusal.code == "budget.spend"
    assert await world.call(task, "pay.send", to="v-2", amount="50 USD") == "ok"
