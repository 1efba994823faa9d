"""The A2A gateway: each granted peer at /a2a/NAME, for a client that speaks A2A."""

from collections.abc import Awaitable, Callable
from typing import Literal

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from narrows.adapters.a2a import card
from narrows.adapters.api import messages
from narrows.adapters.mcp import jsonrpc
from narrows.adapters.mcp.jsonrpc import Id, RpcError
from narrows.adapters.oauth.gate import Gate
from narrows.contract.canonical import Json, Object
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.point.point import Point

WISH = "narrows/delegate"  # in a request's metadata

_TOOLS = {method: tool for tool, method in card.METHODS.items()}
_CODES = {
    "request.malformed": jsonrpc.INVALID_REQUEST,
    "request.method": -32004,  # unsupported operation
    "request.version": -32009,
}


class PeerRequest(Struct, frozen=True):
    jsonrpc: Literal["2.0"]
    id: Id
    method: str
    params: Object = {}


class Front:
    def __init__(self, point: Point, gate: Gate) -> None:
        self._point, self._gate = point, gate

    def routes(self) -> list[Route]:
        return [
            self._route("POST", "", self._serve),
            self._route("GET", card.WELL_KNOWN, self._show),
        ]

    def _route(
        self, verb: str, path: str, handler: Callable[[Request, Task, str], Awaitable[Response]]
    ) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                task = await self._gate.task(request, "a2a")
            except Refused as refusal:
                return self._gate.challenge(request, "a2a", refusal)
            return await handler(request, task, request.path_params["peer"])

        return Route("/a2a/{peer}" + path, endpoint, methods=[verb])

    async def _show(self, request: Request, task: Task, peer: str) -> Response:
        try:
            pinned = await self._pinned(task, peer)
        except Refused as refusal:
            return messages.refused(await self._point.refuse(task, peer, refusal))
        return messages.answer(card.shown(pinned, f"{self._gate.origin(request)}/a2a/{peer}"))

    async def _serve(self, request: Request, task: Task, peer: str) -> Response:
        id = None
        try:
            asked = await messages.read(request, PeerRequest)
            id = asked.id
            if not card.is_ours(request.headers.get("a2a-version", "")):  # none at all is 0.3
                raise Refused("request.version", f"Send `A2A-Version: {card.VERSION}`.")
            if (tool := _TOOLS.get(asked.method)) is None:
                raise Refused("request.method", f"narrows does not relay {asked.method:.120}.")
            await self._pinned(task, peer)
            action, arguments = f"{peer}.{tool}", _arguments(tool, asked.params)
            reply = await messages.call(self._point, task, request, action, arguments, wait=True)
        except Refused as refusal:
            if not refusal.id:
                refusal = await self._point.refuse(task, peer, refusal)
            return messages.answer(jsonrpc.failure(id, _error(refusal)))
        if reply.failed:
            return messages.answer(
                jsonrpc.failure(id, RpcError.received(_get(reply.data, "error")))
            )
        return messages.answer(jsonrpc.success(id, reply.data))

    async def _pinned(self, task: Task, peer: str) -> Object:
        view = await self._point.view(task)
        self._point.tenancy(task.tenant).admit(task.names)
        granted = any(f"{peer}.{tool}" in view.authority.grant.permits for tool in card.METHODS)
        server = view.bundle.servers.get(peer)
        if not (granted and server and server.protocol == "a2a"):
            raise Refused("grant.action", f"The grant names no agent {peer:.80}.")
        pinned: Object = server.pins["card"]
        return pinned


def _arguments(tool: str, params: Object) -> Object:
    """Nothing else goes on: a push address, for one, would be a destination that nobody judged."""
    if tool == "send":
        names = ("parts", "contextId", "taskId", "metadata")
        found = {name: _get(params.get("message"), name) for name in names}
        found["delegate"] = _get(params.get("metadata"), WISH)
    else:
        found = {name: params.get(name) for name in ("id", "historyLength")}
    return {name: value for name, value in found.items() if value not in (None, "")}


def _get(value: Json, name: str) -> Json:
    return value.get(name) if isinstance(value, dict) else None


def _error(refusal: Refused) -> RpcError:
    detail = {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": refusal.code,
        "domain": "narrows",
        "metadata": messages.told(refusal),
    }
    return RpcError(_CODES.get(refusal.code, jsonrpc.REFUSED), str(refusal), [detail])
