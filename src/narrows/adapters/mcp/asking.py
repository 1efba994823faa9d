"""What a server may tell, and ask of, the client whose call it is running."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from narrows.adapters.mcp import jsonrpc
from narrows.adapters.mcp.catalog import Catalog
from narrows.adapters.mcp.exchange import Exchange
from narrows.adapters.mcp.jsonrpc import Json, RpcError
from narrows.adapters.mcp.revisions import LOG_LEVELS, QUESTIONS
from narrows.contract.refusal import Refused
from narrows.point.point import Point
from narrows.wire.upstream import Cleared, Reply

# `includeContext` would show one server what others returned. Background tasks are not relayed.
_WITHHELD = frozenset({"_meta", "includeContext", "task"})


class Asking:
    __slots__ = ("_catalog", "_cleared", "_exchange", "_point", "client")

    def __init__(
        self, client: object, point: Point, catalog: Catalog, exchange: Exchange, cleared: Cleared
    ) -> None:
        # I3: as a client of its own, a sealed call cannot speak through another on the same pipe.
        self.client = self if cleared.sealed else client
        self._point, self._catalog = point, catalog
        self._exchange, self._cleared = exchange, cleared

    @property
    def wants_progress(self) -> bool:
        return self._exchange.request.progress_token is not None

    @property
    def log_level(self) -> str | None:
        return None if self._cleared.sealed else self._exchange.request.log_level

    def capabilities(self) -> Json:
        offered = self._exchange.request.capabilities
        return {
            capability: offered[capability]
            for method, capability in QUESTIONS.items()
            if capability in offered and self._catalog.grants(self._cleared.tool.server, method)
        }

    def progress(self, params: Json) -> None:
        token = self._exchange.request.progress_token
        if token is not None and not self._cleared.sealed:
            self._report("notifications/progress", params | {"progressToken": token})

    def log(self, params: Json) -> None:
        least = self.log_level
        if least and params.get("level") in LOG_LEVELS[LOG_LEVELS.index(least) :]:
            self._report("notifications/message", params)

    async def answer(self, method: str, params: Json, key: str) -> Json:
        cleared = self._cleared
        if method == "roots/list" and "roots" not in self.capabilities():
            return {"roots": []}
        if not _offers(self._exchange.request.capabilities, method, params):
            raise RpcError(jsonrpc.METHOD_NOT_FOUND, f"The client does not offer {method}.")
        action = f"{cleared.tool.server}.{method}"
        failure: RpcError | None = None

        async def forward(question: Cleared) -> Reply:
            nonlocal failure
            try:
                return Reply(body=await self._exchange.ask(method, question.arguments, key))
            except RpcError as error:
                failure = error
                return Reply(failed=True)

        try:
            if cleared.sealed:
                reason = f"The result of {cleared.tool.name} is hidden, so it may ask nothing."
                raise await self._point.refuse(cleared.task, action, Refused("flow.sealed", reason))
            asked = {key: value for key, value in params.items() if key not in _WITHHELD}
            reply = await self._point.call(cleared.task, action, asked, forward)
        except Refused as refusal:
            # The reason can tell of the task's grant and classes, and a remedy can hold a link.
            raise RpcError(
                jsonrpc.REFUSED, f"narrows refused {action}.", refusal.decision()
            ) from None
        if reply.failed or not isinstance(reply.body, dict):
            raise failure or RpcError(jsonrpc.INTERNAL_ERROR, "The client gave no answer.")
        if method == "roots/list":
            server = cleared.server
            folders = [Path(cleared.bundle.folder, each) for each in (*server.read, *server.write)]
            return {"roots": clamped(reply.body.get("roots"), folders)}
        return reply.body

    def _report(self, method: str, params: Json) -> None:
        task, cleared = self._cleared.task, self._cleared
        try:
            # I5: an effect that was sent runs on after a revocation, but nothing of it is shown.
            self._point.tenancy(task.tenant).admit((*task.names, f"server:{cleared.tool.server}"))
            self._exchange.notify(method, params)
        except (Refused, RecursionError):
            return


def _offers(capabilities: Json, method: str, params: Json) -> bool:
    offer = capabilities.get(QUESTIONS[method])
    return isinstance(offer, dict) and (params.get("mode") != "url" or "url" in offer)


def clamped(roots: Any, folders: list[Path]) -> list[Json]:
    """Where the roots and the server's folders overlap: servers take roots as leave to go there."""
    kept: dict[Path, Json] = {}
    for root in roots if isinstance(roots, list) else ():
        if (path := _folder_of(root)) is None:
            continue
        for folder in folders:
            if path.is_relative_to(folder):
                name = {"name": root["name"]} if isinstance(root.get("name"), str) else {}
                kept[path] = {"uri": path.as_uri(), **name}
            elif folder.is_relative_to(path):
                kept.setdefault(folder, {"uri": folder.as_uri()})
    return list(kept.values())


def _folder_of(root: Any) -> Path | None:
    try:
        url = urlsplit(root["uri"])
        local = url.scheme == "file" and url.netloc in ("", "localhost") and url.path[:1] == "/"
        return Path(os.path.realpath(unquote(url.path))) if local else None
    except (TypeError, KeyError, ValueError, AttributeError):
        return None
