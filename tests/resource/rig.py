"""A real kernel with a config applied, and web applications of the test's own on loopback."""

import asyncio
import socket
from contextlib import AsyncExitStack

import pytest

from narrows.app import resource_api
from narrows.app.operations.apply import apply_file
from narrows.contract.refusal import Refused
from narrows.demo.stage import serving
from narrows.resource import Guard
from narrows.wire.upstream import Reply
from tests.world import TENANT


class Rig:
    def __init__(self, world, stack):
        self.world, self.kernel, self._stack = world, world.kernel, stack

    async def serve(self, app):
        listener = self._stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        await self._stack.enter_async_context(serving(app, listener))
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    async def apply(self, config):
        (self.world.folder / "narrows.toml").write_text(config)
        await apply_file(self.kernel, self.world.folder / "narrows.toml", TENANT)
        self.task = await self.world.task()

    async def guard(self, audience="api", *, tenant=TENANT, **options):
        options.setdefault("credential", await resource_api.enrol(self.kernel, tenant, audience))
        issuer = await resource_api.issuer(self.kernel, tenant)
        guard = Guard(issuer, audience=audience, clock=self.kernel.clock, **options)
        self._stack.callback(guard.close)
        return guard

    async def call(self, action, /, **arguments):
        return await self.world.call(self.task, action, **arguments)

    async def artifact(self, action, /, **arguments):
        """That of an allowed call, which is not sent on."""

        async def keep(cleared):
            return Reply(data=cleared.artifact)

        reply = await self.kernel.point.call(self.task, action, arguments, keep, wait=False)
        await asyncio.sleep(0)
        return reply.data


@pytest.fixture
async def rig(world):
    async with AsyncExitStack() as stack:
        yield Rig(world, stack)


async def refusal(attempt):
    with pytest.raises(Refused) as caught:
        await attempt
    return caught.value


async def code(attempt):
    return (await refusal(attempt)).code


async def eventually(look):
    async with asyncio.timeout(30):
        while not (found := await look()):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    return found


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]
