import asyncio

import pytest

from narrows.contract.canonical import MAX_VALUES, parse
from narrows.contract.grant import Asked, Budget
from narrows.contract.refusal import Refused
from narrows.point import pace
from narrows.point.pace import Rates
from tests.point.shop import PING, SEND, Slow, start
from tests.reliability.load import capped, noisy


def test_32_mebibytes_pass_and_what_is_past_a_limit_is_refused_within_a_cap_on_memory(bank):
    bank.open()
    client, _ = capped(bank)
    client.send("echo", text=(text := "x" * 32 * 2**20))
    assert client.answer()["result"]["content"][0]["text"] == text
    assert client.call("echo", text=text * 3) == "request.oversized"
    for depth, refusal in [(100, "request.too_deep"), (1_000_000, "request.malformed")]:
        nested = b"[" * depth + b"]" * depth
        params = b'{"name": "echo", "arguments": {"how": %s}}' % nested
        client.write(b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": %s}' % params)
        assert refusal in str(client.answer())
    assert client.call("echo") == "ok"


def test_values_are_counted_before_they_are_built_and_text_is_none():
    with pytest.raises(Refused, match="over 4,000,000 values"):
        parse(b'["\\\\", ' + b"[]," * MAX_VALUES + b"0]")
    assert len(parse(b'["\\"' + b"a,[" * MAX_VALUES + b'"]')) == 1


def test_a_task_is_answered_while_another_floods(bank):
    *_, beside = noisy(bank, 20)
    assert beside["flood"].total() >= 1000


async def _allowed(world, task, calls):
    """How many pass, and why the rest do not."""
    before, codes = len(world.servers.calls), set()
    for _ in range(calls):
        try:
            await world.call(task, "notes.ping")
        except Refused as refusal:
            codes.add(refusal.code)
    return len(world.servers.calls) - before, codes


async def test_a_task_and_a_tenant_each_have_a_rate(world):
    loud = await start(world, PING)
    asked = Asked(
        allow={"notes.ping": ({},)}, budget=Budget(calls=5, requests=0, tokens=0, bytes=0)
    )
    child = await world.broker.tasks.delegate(
        await world.kernel.bundles.current(loud.tenant), loud, asked
    )
    now = float(int(world.kernel.clock.steady()) + 1)
    world.kernel.clock.steady = lambda: now
    world.point.pace.rates = Rates(task=1, tenant=2)
    assert await _allowed(world, loud, 100) == (10, {"rate.task"})
    assert await _allowed(world, child, 1) == (0, {"rate.task"})
    assert await _allowed(world, await world.task(), 10) == (10, set())
    assert await _allowed(world, await world.task(), 1) == (0, {"rate.tenant"})
    now += 3
    assert await _allowed(world, loud, 10) == (3, {"rate.task"})


def test_the_host_sets_the_rates(bank):
    bank.env["NARROWS_TASK_RATE"] = "1"
    bank.open()
    client = bank.connect()
    assert "rate.task" in {client.call("echo") for _ in range(200)}


async def test_only_so_many_calls_wait(world, monkeypatch):
    monkeypatch.setattr(pace, "MAX_WAITING", 3)
    task, slow = await start(world, SEND + PING), Slow(world, "pay.send")
    payment = {"to": "v-1", "amount": "5 USD"}
    first = await slow.begin(world.call(task, "pay.send", **payment))
    repeats = [asyncio.ensure_future(world.call(task, "pay.send", **payment)) for _ in range(4)]
    [refused], waiting = await asyncio.wait(repeats, return_when=asyncio.FIRST_COMPLETED)
    with pytest.raises(Refused, match="already waiting"):
        refused.result()
    assert await world.call(task, "notes.ping") == "ok"
    slow.go.set()
    assert await asyncio.gather(first, *waiting) == ["late"] * 4
