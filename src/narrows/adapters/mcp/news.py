"""A client's lists and subscriptions, and telling it when they change."""

import asyncio
import contextlib
from dataclasses import dataclass, field

from narrows.adapters.mcp import jsonrpc, revisions
from narrows.adapters.mcp.calls import Calls, malformed
from narrows.adapters.mcp.catalog import Catalog
from narrows.adapters.mcp.exchange import Exchange, Outlet
from narrows.adapters.mcp.jsonrpc import Id, Json, RpcError
from narrows.adapters.mcp.servers import Servers
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.point.point import Point
from narrows.wire.upstream import Cleared, Reply

_LISTS = ("tools", "prompts", "resources")
_MAX_SUBSCRIPTIONS = 1000


@dataclass(eq=False)
class _Audience:
    """A connection that began with `initialize`, or one `subscriptions/listen`, by its id."""

    outlet: Outlet
    lists: list[str]
    subscription: Id | None = None
    # By the URI as the client wrote it: the server, and the URI as it was sent there.
    resources: dict[str, tuple[str, str]] = field(default_factory=dict)
    cut: asyncio.Future[Refused] = field(default_factory=asyncio.Future)

    def tell(self, method: str, params: Json) -> None:
        if self.subscription is not None:
            params = params | {"_meta": {revisions.SUBSCRIPTION: self.subscription}}
        if not self.outlet.congested:
            self.outlet.send(jsonrpc.encode(jsonrpc.notification(method, params)))


class News:
    def __init__(self, point: Point, servers: Servers, task: Task, outlet: Outlet) -> None:
        self._point, self._servers, self._task = point, servers, task
        self.calls = Calls(point, servers, task, self._updated)
        self._connection = _Audience(outlet, [])
        self._audiences = {self._connection}
        self._catalog: Catalog | None = None
        self._shown: dict[str, object] = {}
        self._decided: dict[tuple[str, str], int] = {}  # each subscription, by which bundle
        self._reviewing: asyncio.Task[None] | None = None
        self._stale = False

    def greet(self, catalog: Catalog) -> None:
        self._connection.lists = list(_LISTS)
        self._compare(catalog)

    async def tools(self, exchange: Exchange, catalog: Catalog) -> Json:
        """Servers start meanwhile, so that the first call finds them up and checked."""
        bundle, revision = catalog.view.bundle, exchange.request.revision
        for name in catalog.servers():
            if self._admitted(name):
                slot = self._servers.slot(self._task, bundle, name)
                slot.stateless_first = revision == revisions.STATELESS
                if not slot.calls:  # not every server announces its changes
                    slot.recheck()
        return {"tools": self._listed(catalog, "tools", revision)}

    async def prompts(self, exchange: Exchange, catalog: Catalog) -> Json:
        return {"prompts": self._listed(catalog, "prompts")}

    async def templates(self, exchange: Exchange, catalog: Catalog) -> Json:
        return {"resourceTemplates": self._listed(catalog, "resourceTemplates")}

    async def subscribe(self, exchange: Exchange, catalog: Catalog) -> Json:
        await self._watch(self._connection, exchange, catalog, exchange.request.params.get("uri"))
        return {}

    async def unsubscribe(self, exchange: Exchange, catalog: Catalog) -> Json:
        self._unwatch(self._connection, str(exchange.request.params.get("uri")))
        return {}

    async def listen(self, exchange: Exchange, catalog: Catalog) -> Json:
        """Runs until it is cancelled or cut. The acknowledgement leaves out what was refused."""
        request = exchange.request
        wanted = request.params.get("notifications")
        if not isinstance(wanted, dict):
            raise malformed("`notifications` must be an object.")
        uris = wanted.get("resourceSubscriptions") or []
        if not isinstance(uris, list) or len(uris) > _MAX_SUBSCRIPTIONS:
            raise malformed(
                f"`resourceSubscriptions` is a list of up to {_MAX_SUBSCRIPTIONS} URIs."
            )
        lists = [kind for kind in _LISTS if wanted.get(f"{kind}ListChanged")]
        audience = _Audience(request.outlet, lists, request.id)
        try:
            for uri in uris:
                with contextlib.suppress(Refused, RpcError):
                    await self._watch(audience, exchange, catalog, uri)
            honoured: Json = {f"{kind}ListChanged": True for kind in lists}
            if audience.resources:
                honoured["resourceSubscriptions"] = list(audience.resources)
            audience.tell("notifications/subscriptions/acknowledged", {"notifications": honoured})
            self._audiences.add(audience)
            self._compare(catalog)
            raise await audience.cut
        finally:
            self._audiences.discard(audience)
            for uri in list(audience.resources):
                self._unwatch(audience, uri)

    def review(self) -> None:
        """The bundle, or what a server offers, may have changed."""
        self._stale = True
        if self._catalog and not self._reviewing:
            self._reviewing = asyncio.create_task(self._review())

    def resources_changed(self, server: str) -> None:
        if self._may_hear(server, "resources/list"):
            self._announce("resources")

    def close(self) -> None:
        if self._reviewing:
            self._reviewing.cancel()
        for uri in list(self._connection.resources):
            self._unwatch(self._connection, uri)

    async def _review(self) -> None:
        try:
            while self._stale:
                self._stale = False
                self._cut_if_over()
                with contextlib.suppress(Refused):  # the client's next request will be told why
                    view, catalog = await self._point.view(self._task), self._catalog
                    self._compare(catalog if catalog and catalog.view is view else Catalog(view))
                    await self._decide_again(view.bundle.version)
        finally:
            self._reviewing = None

    def _cut_if_over(self) -> None:
        try:
            self._point.tenancy(self._task.tenant).admit(self._task.names)
        except Refused as refusal:
            for audience in self._audiences:
                if refusal.code.startswith(("revoked.", "task.")) and not audience.cut.done():
                    audience.cut.set_result(refusal)

    async def _decide_again(self, version: int) -> None:
        """I5: a subscription lasts only if the bundle in force allows it, and that with no wait."""
        for watched in [each for each, by in self._decided.items() if by < version]:
            server, sent = watched
            if not self._admitted(server):  # it hears nothing meanwhile
                continue
            try:
                action = f"{server}.resources/subscribe"
                await self._point.call(self._task, action, {"uri": sent}, _in_place, wait=False)
            except Refused:
                for audience in list(self._audiences):
                    for uri in [u for u, each in audience.resources.items() if each == watched]:
                        self._unwatch(audience, uri)
            if watched in self._decided:
                self._decided[watched] = version

    def _compare(self, catalog: Catalog) -> None:
        if self._catalog and self._catalog.view.bundle.version > catalog.view.bundle.version:
            return
        self._catalog = catalog
        now: dict[str, object] = {
            "tools": self._listed(catalog, "tools"),
            "prompts": self._listed(catalog, "prompts"),
            "resources": (
                self._listed(catalog, "resourceTemplates"),
                catalog.offering("resources/list"),
            ),
        }
        before, self._shown = self._shown, now
        for kind in before:
            if before[kind] != now[kind]:
                self._announce(kind)

    def _listed(
        self, catalog: Catalog, kind: str, revision: str = revisions.STATELESS
    ) -> list[Json]:
        def held_back(server: str, kind: str, pinned: Json) -> bool:
            running = self._servers.running(self._task, server)
            slot = running and self._servers.slot(self._task, catalog.view.bundle, server)
            return slot is not None and slot.holds_back(kind, pinned)

        return catalog.listed(kind, revision, held_back)

    def _announce(self, kind: str) -> None:
        for audience in list(self._audiences):
            if kind in audience.lists:
                audience.tell(f"notifications/{kind}/list_changed", {})

    async def _watch(
        self, audience: _Audience, exchange: Exchange, catalog: Catalog, uri: object
    ) -> None:
        if not isinstance(uri, str) or len(audience.resources) >= _MAX_SUBSCRIPTIONS:
            raise malformed(f"`uri` must be a string, and one of at most {_MAX_SUBSCRIPTIONS}.")
        audience.resources[uri] = await self.calls.subscribe(exchange, catalog, uri)
        self._decided[audience.resources[uri]] = catalog.view.bundle.version
        self._compare(catalog)

    def _unwatch(self, audience: _Audience, uri: str) -> None:
        watched = audience.resources.pop(uri, None)
        if watched and not any(watched in each.resources.values() for each in self._audiences):
            server, sent = watched
            self._decided.pop(watched, None)
            if slot := self._servers.running(self._task, server):
                slot.unwatch(sent, self._updated)

    def _updated(self, server: str, uri: str) -> None:
        if self._may_hear(server, "resources/subscribe"):
            for audience in list(self._audiences):
                for asked, watched in list(audience.resources.items()):
                    if watched == (server, uri):
                        audience.tell("notifications/resources/updated", {"uri": asked})

    def _may_hear(self, server: str, method: str) -> bool:
        return bool(
            self._catalog and self._catalog.grants(server, method) and self._admitted(server)
        )

    def _admitted(self, server: str) -> bool:
        try:
            self._point.tenancy(self._task.tenant).admit((*self._task.names, f"server:{server}"))
        except Refused:
            return False
        return True


async def _in_place(cleared: Cleared) -> Reply:
    """The server already has the subscription."""
    return Reply()
