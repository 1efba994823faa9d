"""The standard streams of a local server."""

import asyncio

from narrows.adapters.mcp import jsonrpc
from narrows.adapters.mcp.jsonrpc import Json
from narrows.adapters.mcp.lines import Lines
from narrows.adapters.mcp.peer import Call, Peer
from narrows.wire.upstream import Process

_LAST_WORDS_SECONDS = 0.5


class LocalChannel:
    def __init__(self, peer: Peer, process: Process) -> None:
        self._lines = Lines(process.stdout, process.stdin, peer)
        self._watch = asyncio.create_task(self._close_after(process))

    def send(self, message: Json, call: Call | None = None) -> None:
        self._lines.send(jsonrpc.encode(message))

    def cancel(self, call: Call) -> None:
        self.send(jsonrpc.notification("notifications/cancelled", {"requestId": call.id}))

    def speak(self, revision: str) -> None:
        """Lines look the same in every revision."""

    async def close(self) -> None:
        self._watch.cancel()
        self._lines.close()

    async def _close_after(self, process: Process) -> None:
        """A child that outlives the server can hold the pipe open."""
        await process.wait()
        await asyncio.sleep(_LAST_WORDS_SECONDS)
        self._lines.close()
