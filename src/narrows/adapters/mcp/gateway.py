"""The gateway as the kernel holds it: its clients, and the servers behind them."""

import asyncio
import contextlib
from collections.abc import Iterator

from narrows.adapters.mcp import jsonrpc
from narrows.adapters.mcp.exchange import Outlet
from narrows.adapters.mcp.instance import Reach
from narrows.adapters.mcp.jsonrpc import Json
from narrows.adapters.mcp.lines import Lines
from narrows.adapters.mcp.servers import Servers, Tree, tree_of
from narrows.adapters.mcp.session import Session
from narrows.adapters.mcp.slot import Slot
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.point.point import Point


class Gateway:
    def __init__(self, point: Point, reach: Reach) -> None:
        self._point = point
        self._sessions: set[Session] = set()
        self.servers = point.upstreams["mcp"] = Servers(reach, self._on_change)
        point.on_lease.append(self._on_lease)

    @contextlib.contextmanager
    def session(self, task: Task, outlet: Outlet) -> Iterator[Session]:
        """One client of an authenticated task, for as long as it is connected."""
        session = Session(self._point, self.servers, task, outlet)
        self._sessions.add(session)
        self.servers.attach(task)
        try:
            yield session
        finally:
            self._sessions.remove(session)
            session.abandon()
            self.servers.detach(task)

    async def serve(self, task: Task, source: int, sink: int) -> None:
        """Serve a client on two pipes or sockets, which the caller still has to close.

        Returns when its input has ended and all is answered, or when it stops taking output.
        """
        client = _StdioClient(source, sink)
        with contextlib.closing(client.lines), self.session(task, client.lines) as client.session:
            finishing = asyncio.create_task(client.finish())
            try:
                await client.lines.closed.wait()
            finally:
                finishing.cancel()

    def _on_change(self, tree: Tree, server: str, resources: bool) -> None:
        for session in self._sessions:
            if tree_of(session.task) == tree:
                if resources:
                    session.news.resources_changed(server)
                session.news.review()

    def _on_lease(self, tenant: str) -> None:
        self.servers.retire(lambda slot: slot.task.tenant == tenant and self._revoked(slot))
        if lease := self._point.tenancy(tenant).keeper.lease:
            self.servers.follow(tenant, lease.bundle, self._point.view)
        for session in self._sessions:
            if session.task.tenant == tenant:
                session.news.review()

    def _revoked(self, slot: Slot) -> bool:
        """A stop or a lapsed lease may pass, so servers keep their state through those."""
        try:
            names = f"task:{slot.task.root}", f"ended:{slot.task.root}", f"server:{slot.name}"
            self._point.tenancy(slot.task.tenant).admit((*names, *slot.bundle.revocable))
        except Refused as refusal:
            return refusal.code.startswith(("revoked.", "task."))
        return False


class _StdioClient:
    session: Session

    def __init__(self, source: int, sink: int) -> None:
        self._ended = asyncio.Event()
        try:
            self.lines = Lines(source, sink, self, throttle=True)
        except OSError as error:
            raise Refused(
                "request.invalid", f"The client's streams are unusable: {error}."
            ) from None

    def receive(self, line: bytes) -> None:
        self.session.receive(line, self.lines, self._respond)

    def oversized(self) -> None:
        refusal = Refused("request.oversized", f"Refused, because {jsonrpc.TOO_LARGE}.")
        self.session.reject(None, refusal, self.lines, self._respond)

    def ended(self) -> None:
        self._ended.set()

    async def finish(self) -> None:
        await self._ended.wait()
        await self.session.drain()
        self.lines.finish()

    def _respond(self, answer: Json | list[Json] | None) -> None:
        if answer is not None:
            self.lines.send(jsonrpc.encode(answer))
