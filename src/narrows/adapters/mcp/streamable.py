"""The gateway on streamable HTTP, as an ASGI application.

An answer is plain JSON, unless the client is told or asked something before it.
"""

import asyncio
import base64
import secrets
from contextlib import ExitStack, suppress
from typing import Any

from starlette.requests import HTTPConnection
from starlette.types import Receive, Scope, Send

from narrows.adapters.mcp import jsonrpc
from narrows.adapters.mcp.catalog import Catalog
from narrows.adapters.mcp.gateway import Gateway
from narrows.adapters.mcp.jsonrpc import Json, RpcError
from narrows.adapters.mcp.remote import NAMED_BY, header_value, mirrored_arguments
from narrows.adapters.mcp.revisions import CAPABILITIES, HANDSHAKES, REVISION, STATELESS
from narrows.adapters.oauth.gate import Gate
from narrows.contract import canonical
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.point.point import Point

IDLE_SECONDS = 1800
MAX_SESSIONS = 256  # of one task; the one that has been idle longest makes room

_HEADER_MISMATCH = -32020
_MISSING_CAPABILITY = -32021
_MAX_BACKLOG = 2**20
_KEEPALIVE_SECONDS = 20
_HANDSHAKES = {None, *(revision.encode() for revision in HANDSHAKES)}
_STATUS = {jsonrpc.PARSE_ERROR: 400, jsonrpc.INVALID_REQUEST: 400}
_STATELESS_STATUS = _STATUS | {
    jsonrpc.METHOD_NOT_FOUND: 404,
    jsonrpc.UNSUPPORTED_REVISION: 400,
    _MISSING_CAPABILITY: 400,
}
_JSON = (b"content-type", b"application/json")
_EVENTS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]

Headers = dict[bytes, bytes]


class _Unacceptable(Exception):
    """A request that gets no further than the transport."""

    def __init__(self, status: int, reason: str, code: int = jsonrpc.INVALID_REQUEST) -> None:
        self.status, self.reason, self.code = status, reason, code


class _Response:
    """The way back to a client, for the length of one HTTP request."""

    def __init__(self, statuses: dict[int, int] = _STATUS) -> None:
        self.headers: list[tuple[bytes, bytes]] = []
        self._statuses = statuses
        self._backlog = bytearray()
        self._answer: Any = None
        self._answered = False
        self._news = asyncio.Event()

    @property
    def congested(self) -> bool:
        return len(self._backlog) > _MAX_BACKLOG

    def send(self, message: bytes, /) -> None:
        self._backlog += b"event: message\ndata: %b\n\n" % message
        self._news.set()

    def respond(self, answer: Json | list[Json] | None) -> None:
        self._answer, self._answered = answer, True
        self._news.set()

    async def deliver(self, receive: Receive, send: Send, *, stream: bool = False) -> bool:
        """Whether it was answered before the client left."""
        left = asyncio.ensure_future(receive())
        left.add_done_callback(lambda _: self._news.set())
        try:
            if not stream:
                await self._news.wait()
            if self._answered and not self._backlog:
                await self._plainly(send)
            elif not left.done():
                await self._as_events(send, left)
            return self._answered
        finally:
            left.cancel()

    async def _plainly(self, send: Send) -> None:
        answer, status = self._answer, 200
        if answer is None:
            return await _write(send, 202)
        if type(answer) is dict and "error" in answer:
            status = self._statuses.get(answer["error"]["code"], 200)
        return await _write(send, status, jsonrpc.encode(answer), *self.headers)

    async def _as_events(self, send: Send, left: asyncio.Future[Any]) -> None:
        await send(
            {"type": "http.response.start", "status": 200, "headers": _EVENTS + self.headers}
        )
        more = True
        while more and not left.done():
            more = not self._answered
            if self._answer is not None:
                self.send(jsonrpc.encode(self._answer))
            events, self._backlog = bytes(self._backlog) or b":\n\n", bytearray()
            self._news.clear()
            await send({"type": "http.response.body", "body": events, "more_body": more})
            if more:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._news.wait(), _KEEPALIVE_SECONDS)


class _Client:
    """A session, and the outlet for what belongs to none of its requests."""

    def __init__(self, gateway: Gateway, task: Task) -> None:
        self._closing = ExitStack()
        self.session = self._closing.enter_context(gateway.session(task, self))
        self.listener: _Response | None = None
        self.catalog: Catalog | None = None
        self.requests = 0
        self.used = asyncio.get_running_loop().time()

    @property
    def congested(self) -> bool:
        return self.listener is None or self.listener.congested

    def send(self, message: bytes, /) -> None:
        if self.listener:
            self.listener.send(message)

    def listen(self, listener: _Response | None) -> None:
        if self.listener:
            self.listener.respond(None)
        self.listener = listener

    def close(self) -> None:
        self.listen(None)
        self._closing.close()


class Streamable:
    def __init__(self, point: Point, gateway: Gateway, gate: Gate) -> None:
        self._point, self._gateway, self._gate = point, gateway, gate
        # By task, then by session id, so that an id is worth nothing without the task's credential.
        # The id b"" is the task's stateless client, which also keeps its servers running.
        # The key is the whole task: sign-ins that share its id may differ in their roles.
        self._clients: dict[Task, dict[bytes, _Client]] = {}
        point.on_lease.append(self._sweep)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers: Headers = {}
        for name, value in scope["headers"]:  # joined, a repeated header matches nothing
            headers[name] = headers[name] + b"," + value if name in headers else value
        if (origin := headers.get(b"origin")) and origin.decode(
            "latin-1"
        ) not in self._gate.origins:
            return await _fail(send, None, _Unacceptable(403, "Other sites' pages may not call."))
        request = HTTPConnection(scope)
        try:
            task = await self._gate.task(request, "mcp")
        except Refused as refusal:
            return await self._gate.challenge(request, "mcp", refusal)(scope, receive, send)
        message = None
        try:
            if scope["method"] != "POST":
                return await self._attend(scope["method"], task, headers, receive, send)
            message, size = await _read(headers, receive)
            return await self._post(task, headers, message, size, receive, send)
        except _Unacceptable as fault:
            if fault.status != 405:  # clients try GET to see whether there is a stream
                await self._point.refuse(task, "mcp", Refused("request.invalid", fault.reason))
            return await _fail(send, _field(message, "id"), fault)

    def close(self) -> None:
        self._point.on_lease.remove(self._sweep)
        while self._clients:
            for client in self._clients.popitem()[1].values():
                client.close()

    async def _post(
        self, task: Task, headers: Headers, message: Any, size: int, receive: Receive, send: Send
    ) -> None:
        meta = _field(_field(message, "params"), "_meta")
        if _field(meta, REVISION) or headers.get(b"mcp-protocol-version") not in _HANDSHAKES:
            if type(message) is dict and "id" not in message:
                return await _write(send, 202)  # to cancel, a stateless client hangs up
            client, response = self._stateless(task), _Response(_STATELESS_STATUS)
            _require_stateless(message, meta, headers)
            await self._require_mirrored_arguments(client, message, headers)
        elif _field(message, "method") == "initialize":
            (id, client), response = self._open(task), _Response()
            response.headers.append((b"mcp-session-id", id))
        else:
            client, response = self._find(task, headers), _Response()
        client.requests += 1
        answered = False
        try:
            client.session.handle(message, size, response, response.respond)
            answered = await response.deliver(receive, send)
        finally:
            if not answered:
                client.session.leave(response)
            client.requests -= 1
            client.used = asyncio.get_running_loop().time()
        return None

    async def _attend(
        self, verb: str, task: Task, headers: Headers, receive: Receive, send: Send
    ) -> None:
        if verb not in ("GET", "DELETE") or b"mcp-session-id" not in headers:
            raise _Unacceptable(405, "Send a POST.")
        client = self._find(task, headers)
        if verb == "DELETE":
            self._clients[task].pop(headers[b"mcp-session-id"]).close()
            return await _write(send, 200)
        client.listen(response := _Response())
        try:
            await receive()  # the empty body
            await response.deliver(receive, send, stream=True)
        finally:
            client.used = asyncio.get_running_loop().time()
            if client.listener is response:
                client.listener = None
        return None

    def _stateless(self, task: Task) -> _Client:
        clients = self._clients.setdefault(task, {})
        if b"" not in clients:
            clients[b""] = _Client(self._gateway, task)
        return clients[b""]

    def _open(self, task: Task) -> tuple[bytes, _Client]:
        self._stateless(task)
        clients, id = self._clients[task], secrets.token_hex(16).encode()
        if len(clients) > MAX_SESSIONS:
            idle = [key for key, client in clients.items() if key and not client.requests]
            if not idle:
                raise _Unacceptable(429, f"The task has {MAX_SESSIONS} busy sessions.")
            clients.pop(min(idle, key=lambda key: clients[key].used)).close()
        clients[id] = _Client(self._gateway, task)
        return id, clients[id]

    def _find(self, task: Task, headers: Headers) -> _Client:
        if not (id := headers.get(b"mcp-session-id")):
            raise _Unacceptable(400, "Mcp-Session-Id is missing. Send `initialize` first.")
        if not (client := self._clients.get(task, {}).get(id)):
            raise _Unacceptable(404, "This task has no such session. Send `initialize` again.")
        return client

    async def _require_mirrored_arguments(
        self, client: _Client, message: Json, headers: Headers
    ) -> None:
        name, arguments = message["params"].get("name"), message["params"].get("arguments")
        if message["method"] != "tools/call" or type(name) is not str:
            return
        with suppress(Refused):  # the call itself is refused for the same reason
            view = await self._point.view(client.session.task)
            if client.catalog is None or client.catalog.view is not view:
                client.catalog = Catalog(view)
            if (action := client.catalog.actions.get(name)) in view.authority.grant.permits:
                schema = view.bundle.tools[action].definition.get("inputSchema")
                for header, value in mirrored_arguments(schema, arguments):
                    _require_mirrored(headers, header, value)

    def _sweep(self, tenant: str) -> None:
        since = asyncio.get_running_loop().time() - IDLE_SECONDS
        for task, clients in list(self._clients.items()):
            for id, client in list(clients.items()):
                if client.requests or client.session.task.tenant != tenant:
                    continue
                if (client.used < since and not client.listener) or self._over(client.session.task):
                    clients.pop(id).close()
            if not clients:
                del self._clients[task]

    def _over(self, task: Task) -> bool:
        try:
            self._point.tenancy(task.tenant).admit(task.names)
        except Refused as refusal:
            return refusal.code.startswith(("revoked.", "task."))
        return False


def _require_stateless(message: Any, meta: Any, headers: Headers) -> None:
    """A router in front may have gone by the headers, so they have to say what the body does."""
    revision, method = _field(meta, REVISION), _field(message, "method")
    if type(method) is not str:
        raise _Unacceptable(400, "That is not a JSON-RPC 2.0 request.")
    if type(revision) is not str or type(_field(meta, CAPABILITIES)) is not dict:
        reason = f"`_meta` needs {REVISION} and {CAPABILITIES}."
        raise _Unacceptable(400, reason, jsonrpc.INVALID_PARAMS)
    _require_mirrored(headers, "MCP-Protocol-Version", revision)
    _require_mirrored(headers, "Mcp-Method", method)
    if type(name := message["params"].get(NAMED_BY.get(method))) is str:
        _require_mirrored(headers, "Mcp-Name", name)
    if method == "initialize":
        raise _Unacceptable(404, f"{STATELESS} has no `initialize`.", jsonrpc.METHOD_NOT_FOUND)


def _require_mirrored(headers: Headers, name: str, value: str) -> None:
    given = headers.get(name.lower().encode(), b"\0").strip()
    if given != header_value(value).encode() and (
        given != b"=?base64?%b?=" % base64.b64encode(value.encode())
    ):
        raise _Unacceptable(400, f"The header {name} does not match the body.", _HEADER_MISMATCH)


def _field(value: Any, name: str) -> Any:
    return value.get(name) if type(value) is dict else None


async def _read(headers: Headers, receive: Receive) -> tuple[Any, int]:
    chunks, size, more = [], 0, True
    while more:
        if max(size, int(headers.get(b"content-length", 0))) > jsonrpc.MAX_MESSAGE_BYTES:
            raise _Unacceptable(413, f"Refused, because {jsonrpc.TOO_LARGE}.")
        part = await receive()
        chunks.append(part.get("body", b""))
        size, more = size + len(chunks[-1]), part.get("more_body", False)
    try:
        return canonical.parse(b"".join(chunks)), size
    except Refused as refusal:
        raise _Unacceptable(400, str(refusal), jsonrpc.PARSE_ERROR) from None


async def _fail(send: Send, id: Any, fault: _Unacceptable) -> None:
    answer = jsonrpc.failure(id if jsonrpc.is_id(id) else None, RpcError(fault.code, fault.reason))
    allowed = [(b"allow", b"POST")] if fault.status == 405 else []
    await _write(send, fault.status, jsonrpc.encode(answer), *allowed)


async def _write(send: Send, status: int, body: bytes = b"", *more: tuple[bytes, bytes]) -> None:
    headers = [(b"content-length", b"%d" % len(body)), *([_JSON] if body else []), *more]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
