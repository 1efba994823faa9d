"""The ways out of one sandbox: its egress proxy, and its model proxy.

Only the sandbox can reach the sockets that they listen on, so a connection needs no credential.
"""

import asyncio
import logging
import socket
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from narrows.adapters.egress.conversation import IDLE_SECONDS, Conversation
from narrows.adapters.egress.passage import Passage
from narrows.adapters.egress.tls import Authority
from narrows.app.kernel import Kernel
from narrows.contract.bundle import Bundle
from narrows.contract.task import Task
from narrows.wire.background import Background
from narrows.wire.upstream import Cleared

if TYPE_CHECKING:
    from uvicorn import Config

logger = logging.getLogger(__name__)

MAX_CONNECTIONS = 256  # on each socket; further ones wait their turn

_Attend = Callable[[socket.socket], Coroutine[Any, Any, None]]


class Exits:
    def __init__(self, kernel: Kernel, bundle: Bundle, task: Task, server: str | None) -> None:
        """`server` is None for an agent's sandbox. Rules come from the bundle in force."""
        self._kernel, self._server = kernel, server
        self._passage = Passage(kernel.point, task, server)
        self._authority = Authority(task.id)
        self.authority = self._authority.pem
        self._listeners: list[socket.socket] = []
        self._running = Background()

    async def serve(
        self,
        egress: socket.socket,
        model: socket.socket | None,
        tunnels: Mapping[str, socket.socket] | None = None,
    ) -> None:
        """Takes over these listening sockets."""
        task = self._passage.task
        if self._server and task.ancestors:  # a server belongs to the whole tree
            self._passage.task = await self._kernel.point.broker.root(task)
        doors: list[tuple[socket.socket | None, _Attend]] = [
            (egress, self._attend_egress),
            (model, self._attend_model),
            *((each, partial(self._attend_tunnel, to)) for to, each in (tunnels or {}).items()),
        ]
        for listener, attend in doors:
            if listener:
                self._listeners.append(listener)
                self._running.spawn(self._accept(listener, attend))

    def opened(self, cleared: Cleared) -> AbstractContextManager[None]:
        return self._passage.serving(cleared)

    async def close(self) -> None:
        await self._running.cancel()
        for listener in self._listeners:
            listener.close()

    async def _accept(self, listener: socket.socket, attend: _Attend) -> None:
        listener.setblocking(False)
        room = asyncio.Semaphore(MAX_CONNECTIONS)
        while await room.acquire():
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:
                logger.warning("a proxy cannot accept a connection: %s", error)
                room.release()
                await asyncio.sleep(1)
            else:
                self._running.spawn(attend(accepted)).add_done_callback(lambda _: room.release())

    async def _attend_egress(self, accepted: socket.socket) -> None:
        await Conversation(self._passage, self._authority, accepted).hold()

    async def _attend_tunnel(self, where: str, accepted: socket.socket) -> None:
        await Conversation(self._passage, self._authority, accepted).carry_to(where)

    async def _attend_model(self, accepted: socket.socket) -> None:
        from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
        from uvicorn.server import ServerState

        state, over = ServerState(), asyncio.Event()

        class Watched(HttpToolsProtocol):
            def connection_lost(self, exc: Exception | None) -> None:
                super().connection_lost(exc)
                over.set()

        transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
            lambda: Watched(self._model, state, {}), accepted
        )
        try:
            await over.wait()
        finally:
            transport.abort()
            if state.tasks:  # a call ends once its client has left, unless it awaits a person
                for waiting in (await asyncio.wait(state.tasks, timeout=1))[1]:
                    waiting.cancel()

    @cached_property
    def _model(self) -> "Config":
        """Made on the first call: its imports would slow the start of every sandbox."""
        from uvicorn import Config

        from narrows.adapters.model.proxy import ModelProxy
        from narrows.app.upstreams import model

        async def identify(key: str) -> Task:
            return self._passage.task

        proxy = ModelProxy(self._kernel.part(model.start), identify)
        return Config(
            proxy,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
        )
