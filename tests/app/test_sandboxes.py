"""I5: no process runs on a bundle that is revoked, replaced or no longer vouched for."""

import asyncio

import pytest
from msgspec.structs import replace

from narrows.app.sandboxes import Running, Sandboxes
from narrows.contract.refusal import Refused
from narrows.wire.roles import Unreachable
from tests.world import TENANT

CONFIG = """
[servers.files]
command = ["files"]
write = [%s]
tools.ping = { risk = "R0" }

[grants.default]
allow."files.ping" = {}
"""


class Processes:
    def __init__(self):
        self.frozen, self.killed = False, asyncio.Event()

    async def wait(self):
        await self.killed.wait()
        return 137

    async def freeze(self):
        self.frozen = True

    def thaw(self):
        self.frozen = False

    async def kill(self):
        self.killed.set()


async def start(world, like):
    async def begin():
        return Processes()

    running = Running(like.bundle, like.task, like.server)
    await world.kernel.part(Sandboxes).start(running, begin)
    return running.processes


@pytest.fixture(params=[None, "files"], ids=["agent", "server"])
async def box(world, request):
    (world.folder / "data").mkdir()
    await world.apply(CONFIG % '"data"')
    return Running(await world.kernel.bundles.current(TENANT), await world.task(), request.param)


@pytest.mark.parametrize("kind", ["policy", "key"])
async def test_nothing_runs_or_starts_on_a_revoked_bundle(world, box, kind):
    processes = await start(world, box)
    await world.apply(CONFIG % '"data"')
    assert not processes.killed.is_set()
    box.bundle = await world.kernel.bundles.current(TENANT)
    await world.broker.revoke(TENANT, kind, {"policy": "2", "key": box.bundle.key}[kind])
    assert processes.killed.is_set()
    with pytest.raises(Refused) as refusal:
        await start(world, box)
    assert refusal.value.code == f"revoked.{kind}"


async def test_nothing_starts_again_on_terms_that_apply_took_away(world, box):
    await world.kernel.publish(replace(box.bundle, servers={}, tools={}, grants={}))
    with pytest.raises(Refused) as refusal:
        await start(world, box)
    assert refusal.value.code == "sandbox.narrowed"


async def test_a_sandbox_is_frozen_while_its_lease_has_run_out(world, box):
    async def unreachable(tenant):
        raise Unreachable("kernel.control_unreachable", "Control cannot be reached.")

    processes = await start(world, box)
    world.kernel.control.current = unreachable
    world.advance(91)
    await world.broker.changed(TENANT)
    assert processes.frozen
    del world.kernel.control.current
    await world.broker.changed(TENANT)
    assert not processes.frozen and not processes.killed.is_set()
