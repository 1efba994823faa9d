"""One server of one task tree: restarted when it ends, and held to its pins."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from narrows.adapters.mcp.instance import Instance, Offers, Reach, WillNotStart, key_of
from narrows.adapters.mcp.jsonrpc import Json, RpcError
from narrows.adapters.mcp.peer import Lost, NotSent
from narrows.adapters.mcp.revisions import same_definition
from narrows.contract.bundle import Bundle
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.wire.upstream import Unsent

logger = logging.getLogger(__name__)

Watcher = Callable[[str, str], None]  # told the server and the URI of a resource that changed
Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]

_RESTART_SECONDS = 1.0


class Slot:
    def __init__(
        self,
        reach: Reach,
        bundle: Bundle,
        name: str,
        task: Task,
        spawn: Spawn,
        changed: Callable[[bool], None],
    ) -> None:
        """`changed` is called when its offers may have, or, with True, its resources."""
        self._reach, self._spawn, self._changed = reach, spawn, changed
        self.bundle, self.name, self.task = bundle, name, task
        self._instance: Instance | None = None
        self._offers: Offers | None = None
        self._checking: asyncio.Task[None] | None = None
        self._stale = self._closed = False
        self._trouble: Refused | None = None
        self.watchers: dict[str, set[Watcher]] = {}
        self.stateless_first = True
        self.calls = 0
        self.used = asyncio.get_running_loop().time()

    def holds_back(self, kind: str, pinned: Json) -> bool:
        """Known once the server has started, and remembered until it next does."""
        if self._offers is None:
            return False
        offered = self._offers[kind].get(key_of(pinned))
        return offered != pinned and not same_definition(pinned, offered)

    def warm(self) -> None:
        if not (self._checking or self._closed or (self._instance and self._instance.alive)):
            self._checking = self._spawn(self._check())

    def recheck(self) -> None:
        """Starts it, or compares it with its pins again. Calls wait for that."""
        self._stale = True
        if not (self._checking or self._closed):
            self._checking = self._spawn(self._check())

    async def ready(self) -> Instance:
        """The running server, once what it offers now is known."""
        self.warm()
        if self._checking:
            await asyncio.wait([self._checking])  # a caller's cancellation does not end it
        if self._instance is None or self._closed:
            trouble = self._trouble or WillNotStart(self.name, "")
            raise Unsent(trouble.code, trouble.reason, trouble.remedy)
        return self._instance

    def unwatch(self, uri: str, watcher: Watcher) -> None:
        watchers = self.watchers.get(uri, set())
        watchers.discard(watcher)
        if not watchers and self.watchers.pop(uri, None) is not None and self._instance:
            with contextlib.suppress(NotSent):
                self._instance.connection.unsubscribe(uri)

    async def close(self) -> None:
        self._closed = True
        if checking := self._checking:
            checking.cancel()
            await asyncio.wait([checking])
        await self._discard()

    async def _check(self) -> None:
        try:
            if not (self._instance and self._instance.alive):
                await self._restart()
            while self._stale and self._instance:
                self._stale = False
                self._offers = await self._instance.offers()
        except Exception as error:  # what cannot be compared with its pins is not called
            complaint = error.complaint if isinstance(error, WillNotStart) else error
            logger.warning("the server %s is unavailable: %r", self.name, complaint)
            self._trouble = error if isinstance(error, Refused) else None
            await self._discard()
        finally:
            self._checking = None
        self._changed(False)

    async def _restart(self) -> None:
        await self._discard()
        instance = self._instance = Instance(
            self._reach, self.bundle, self.name, self.task, self._notified, self._gone
        )
        self._stale = False
        self._offers = await instance.start(stateless_first=self.stateless_first)
        for uri in list(self.watchers):
            with contextlib.suppress(RpcError, NotSent, Lost, TimeoutError):
                await asyncio.wait_for(instance.connection.subscribe(uri), 5)

    async def _discard(self) -> None:
        instance, self._instance = self._instance, None
        if instance:
            await asyncio.shield(self._spawn(instance.close()))

    def _gone(self) -> None:
        if self._instance:
            self._spawn(self._instance.close())
        if self.watchers:  # they would wait in vain for the next call to restart it
            asyncio.get_running_loop().call_later(_RESTART_SECONDS, self.warm)

    def _notified(self, method: str, params: Json) -> None:
        match method.split("/"), params:
            case ["notifications", "tools" | "prompts" | "resources" as kind, "list_changed"], _:
                self.recheck()
                if kind == "resources":
                    self._changed(True)
            case ["notifications", "resources", "updated"], {"uri": str(updated)}:
                # Outside a call, a server's words reach no client: it hears the URI that it gave.
                for uri, watchers in self.watchers.items():
                    if updated == uri or updated.startswith(uri.removesuffix("/") + "/"):
                        for watcher in watchers:
                            watcher(self.name, uri)
