"""The machine's clock is set, forwards and back. The steady clock only ever runs on."""

import time
from contextlib import asynccontextmanager

import pytest

from narrows.app.kernel import Kernel
from narrows.broker import deadlines
from narrows.contract.refusal import Refused
from narrows.wire import clock
from tests.point.shop import PING, SEND, start
from tests.world import TENANT, World

HOUR = 3600


class Machine:
    """Stands for the module `time`."""

    passed = error = 0

    def __init__(self, base):
        self.base = base

    def time(self):
        return time.time() + self.passed + self.error

    def clock_gettime(self, which):
        return time.clock_gettime(which) + self.passed

    @asynccontextmanager
    async def kernel(self):
        async with Kernel(self.base) as kernel:
            yield World(kernel, self.base / "project")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(clock, "time", machine := Machine(tmp_path))
    return machine


async def _for_an_hour(world):
    """A task, a credential and a request for approval, each of which lasts that long."""
    task = await start(
        world, f"{PING}{SEND}budget.minutes = 60\n[approvals]\nexpire_seconds = 3600"
    )
    await world.refused(task, "pay.send", to="other", amount="5 USD")
    return task, await world.broker.credentials.issue(task, seconds=HOUR)


async def _alive(world, task, credential):
    alive = [bool(await world.broker.intents.pending(TENANT))]
    for use in (world.broker.charge(task, "calls", 1), world.broker.authenticate(credential)):
        try:
            alive.append(bool(await use))
        except Refused:
            alive.append(False)
    return alive


@pytest.mark.parametrize("followed", [False, True])
async def test_setting_it_back_gives_nothing_more_time(machine, followed):
    async with machine.kernel() as world:
        things = await _for_an_hour(world)
        machine.passed, machine.error = HOUR - 200, -HOUR / 2
        if followed:
            await deadlines.follow(world.kernel.store, world.kernel.clock)
            assert world.kernel.clock.now() == pytest.approx(machine.time(), abs=2)
        assert await _alive(world, *things) == [True] * 3
        machine.passed = HOUR + 1
        assert await _alive(world, *things) == [False] * 3


async def test_setting_it_back_between_two_kernels_revives_nothing(machine):
    async with machine.kernel() as world:
        things = await _for_an_hour(world)
        machine.passed = HOUR + 1
    machine.error = -HOUR / 2
    for _ in range(2):
        async with machine.kernel() as world:
            assert await _alive(world, *things) == [False] * 3


async def test_a_jump_ahead_ends_things_and_the_kernel_works_once_it_is_put_right(machine):
    async with machine.kernel() as world:
        things = await _for_an_hour(world)
        machine.error = 10 * 365 * 24 * HOUR
        assert await _alive(world, *things) == [False] * 3
        machine.error = 0
        await deadlines.follow(world.kernel.store, world.kernel.clock)
        assert await _alive(world, *things) == [False] * 3
        assert await world.call(await world.task(), "notes.ping") == "ok"
