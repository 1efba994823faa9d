"""The real kernel in one process. Only the clock and the servers are the test's own."""

import asyncio
import tomllib

import pytest

from narrows.config.compile import bundle_from_text
from narrows.contract.bundle import OPERATOR, Bundle
from narrows.contract.refusal import Refused
from narrows.wire.clock import Clock
from narrows.wire.upstream import Reply

TENANT = "test"


class MovableClock(Clock):
    ahead = 0.0

    def now(self):
        return super().now() + self.ahead

    def steady(self):
        return super().steady() + self.ahead


class Servers:
    """Stands for every MCP server. `calls` is what reached one."""

    def __init__(self):
        self.calls, self.answers = [], {}

    async def forward(self, cleared):
        action = f"{cleared.tool.server}.{cleared.tool.name}"
        self.calls.append((action, cleared.arguments))
        answer = self.answers.get(action, "ok")
        if callable(answer):
            answer = await answer(cleared)
        return answer if isinstance(answer, Reply) else Reply(data=answer)

    async def close(self):
        pass


class World:
    def __init__(self, kernel, folder):
        self.kernel, self.folder = kernel, folder
        self.point, self.broker = kernel.point, kernel.broker
        self.servers = kernel.point.upstreams["mcp"] = Servers()

    async def publish(self, **parts):
        await self.kernel.publish(Bundle(tenant=TENANT, folder=str(self.folder), **parts))

    async def apply(self, config):
        """Each tool that the config declares is taken to accept just its declared arguments."""
        definitions = {
            server: {
                name: {
                    "name": name,
                    "inputSchema": {
                        "type": "object",
                        "properties": {arg.partition(".")[0]: {} for arg in tool.get("args", {})},
                    },
                }
                for name, tool in table.get("tools", {}).items()
            }
            for server, table in tomllib.loads(config).get("servers", {}).items()
        }
        await self.kernel.publish(
            bundle_from_text(
                config, folder=str(self.folder), tenant=TENANT, definitions=definitions
            )
        )

    async def task(self, grant="default", principal=OPERATOR, **options):
        return await self.broker.start(TENANT, grant, "agent", principal, **options)

    async def call(self, task, action, /, **arguments):
        reply = await self.point.call(task, action, arguments, wait=False)
        # An adapter would now write the reply, and the point then tells the broker so.
        await asyncio.gather(
            *(t for t in asyncio.all_tasks() if t.get_coro().__name__ == "delivered")
        )
        return reply.data

    async def refused(self, task, action, /, **arguments):
        """The refusal, once it is seen that the call reached no server."""
        before = len(self.servers.calls)
        with pytest.raises(Refused) as caught:
            await self.call(task, action, **arguments)
        assert action not in [name for name, _ in self.servers.calls[before:]]
        return caught.value

    def advance(self, seconds):
        self.kernel.clock.ahead += seconds
