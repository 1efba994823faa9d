"""One life of one server: its start, what it offers, and its end."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from narrows.adapters.mcp.connection import Connection
from narrows.adapters.mcp.jsonrpc import Json, RpcError
from narrows.adapters.mcp.local import LocalChannel
from narrows.adapters.mcp.peer import Channel, Lost, NotSent, Peer
from narrows.contract.bundle import Bundle
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.wire.upstream import Launcher, Process

if TYPE_CHECKING:
    import aiohttp

START_SECONDS = 60
PINNED = ("tools", "prompts", "resourceTemplates")

Offers = dict[str, dict[str, Json]]  # by kind of list, then by `key_of`


@dataclass(frozen=True)
class Reach:
    """The ways to a server. The last two take a bundle and the server's name.

    `dial` makes a new session on the guarded dialer. Whoever calls it closes it.
    """

    launcher: Launcher
    dial: Callable[[Bundle, str], "aiohttp.ClientSession"]
    headers: Callable[[Bundle, str, Task | None], Awaitable[Mapping[str, str]]]


class WillNotStart(Refused):
    """`complaint` is in the server's own words, which can hold its secrets: not for an agent."""

    def __init__(self, server: str, complaint: str) -> None:
        reason = f"The server {server} did not start."
        super().__init__("server.unavailable", reason, "`narrows apply` shows why.")
        self.complaint = complaint


def key_of(definition: Json) -> str:
    return str(definition.get("uriTemplate") or definition.get("name"))


class Instance:
    def __init__(
        self,
        reach: Reach,
        bundle: Bundle,
        name: str,
        task: Task | None,
        notified: Callable[[str, Json], None] = lambda method, params: None,
        gone: Callable[[], None] = lambda: None,
    ) -> None:
        self._reach, self._bundle, self._name, self._task = reach, bundle, name, task
        self._notified, self._gone = notified, gone
        self._opened: Connection | None = None
        self._started = False
        self.process: Process | None = None

    @property
    def connection(self) -> Connection:
        if self._opened is None:
            raise NotSent("it has ended")
        return self._opened

    @property
    def alive(self) -> bool:
        return self._opened is not None and self._opened.alive

    async def start(self, *, stateless_first: bool) -> Offers:
        try:
            async with asyncio.timeout(START_SECONDS):
                try:
                    await self._open(stateless_first)
                except NotSent:
                    if self.alive or not stateless_first:
                        raise
                    await self.close()  # some servers die of a method that they do not know
                    await self._open(stateless_first=False)
                self.connection.attend()
                offers = await self.offers()
        except (NotSent, Lost, RpcError, TimeoutError) as error:
            process = self.process
            await self.close()
            why = str(error) or f"it did not answer within {START_SECONDS} seconds"
            complaint = f"{why}. {process.complaint() if process else ''}".strip()
            raise WillNotStart(self._name, complaint) from None
        except BaseException:
            await self.close()
            raise
        self._started = True
        return offers

    async def offers(self) -> Offers:
        return {
            kind: {key_of(each): each for each in await self.connection.listed(kind)}
            for kind in PINNED
        }

    async def close(self) -> None:
        connection, process = self._opened, self.process
        self._opened = self.process = None
        self._started = False
        async with contextlib.AsyncExitStack() as closing:
            for part in (process, connection):
                if part:
                    closing.push_async_callback(part.close)

    async def _open(self, stateless_first: bool) -> None:
        reach, bundle, name = self._reach, self._bundle, self._name
        attach: Callable[[Peer], Channel]
        if bundle.servers[name].command:
            self.process = await reach.launcher.launch(bundle, name, self._task)
            attach = partial(LocalChannel, process=self.process)
        else:
            from narrows.adapters.mcp.remote import RemoteChannel  # aiohttp is slow to import

            attach = partial(
                RemoteChannel,
                url=bundle.servers[name].url,
                headers=await reach.headers(bundle, name, self._task),
                stated=bundle.servers[name].headers,
                http=reach.dial(bundle, name),
                tools={t.name: t.definition for t in bundle.tools.values() if t.server == name},
            )
        self._opened = Connection(attach, self._notified, self._on_end)
        await self._opened.greet(stateless_first=stateless_first)

    def _on_end(self) -> None:
        if self._started:
            self._gone()
