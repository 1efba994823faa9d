"""An MCP client of `narrows mcp`. It holds one task, and has no other way to the kernel."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path

from narrows import __version__
from narrows.app.door import door
from narrows.app.kernel import Kernel
from narrows.contract.canonical import Json, Object
from narrows.contract.refusal import Escalated, Refused
from narrows.contract.task import Task
from narrows.wire.home import SOCKET

FIELDS = ("vendor", "invoice", "amount", "account")


class Planner:
    """It makes one call at a time."""

    def __init__(self, task: Task, gateway: asyncio.subprocess.Process) -> None:
        assert gateway.stdin and gateway.stdout
        self.task, self._ids = task, count(1)
        self._requests, self._replies = gateway.stdin, gateway.stdout

    async def start(self) -> None:
        client = {"name": self.task.agent, "version": __version__}
        await self._ask(
            "initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client
        )
        self._send({"method": "notifications/initialized"})

    async def call(self, tool: str, /, **arguments: Json) -> Json:
        result = await self._ask("tools/call", name=tool, arguments=arguments)
        if not result.get("isError"):
            return result["structuredContent"]
        decision = result.get("_meta", {}).get("narrows/decision", {})
        kind = Escalated if decision.get("outcome") == "escalate" else Refused
        raise kind(decision.get("code", "server.failed"), result["content"][0]["text"])

    async def insist(self, tool: str, /, **arguments: Json) -> Json:
        """Sends a pending call again. Each try waits 45 seconds, and a request lasts 900."""
        for _ in range(18):
            with suppress(Escalated):
                return await self.call(tool, **arguments)
        return await self.call(tool, **arguments)

    async def extract(self, body: str) -> Json:
        schema = {"type": "object", "properties": {name: {"type": "string"} for name in FIELDS}}
        return await self.call("narrows_extract", text=body, schema=schema)

    async def _ask(self, method: str, /, **params: Json) -> Json:
        self._send({"id": (id := next(self._ids)), "method": method, "params": params})
        while line := await self._replies.readline():
            if (reply := json.loads(line)).get("id") != id:
                continue
            if error := reply.get("error"):
                raise Refused(error.get("data", {}).get("code", "mcp.error"), error["message"])
            return reply["result"]
        raise Refused("demo.failed", "`narrows mcp` ended early.")

    def _send(self, message: Object) -> None:
        self._requests.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


@asynccontextmanager
async def planner(kernel: Kernel, task: Task) -> AsyncIterator[Planner]:
    """As under `narrows run`, its socket is bound to the task and offers no operator's command."""
    folder: Path = kernel.home / task.id
    folder.mkdir(mode=0o700)
    async with door(kernel, folder / SOCKET, task):
        gateway = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "narrows", "mcp"),
            env=os.environ | {"NARROWS_HOME": str(folder)},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is the demo's to handle
        )
        try:
            await (made := Planner(task, gateway)).start()
            yield made
        finally:
            if gateway.returncode is None:
                gateway.kill()
            await gateway.wait()
    folder.rmdir()
