"""One client's conversation with the gateway, on any transport.

A transport calls `receive` with each message, and gives it two ways back. `respond` is called
exactly once, with the answer, or with None if there is none. `outlet` takes what the client is
told or asked meanwhile.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from narrows.adapters.mcp import jsonrpc, revisions
from narrows.adapters.mcp.calls import malformed, refused_tool
from narrows.adapters.mcp.catalog import Catalog
from narrows.adapters.mcp.exchange import Exchange, Outlet, Request, Respond
from narrows.adapters.mcp.jsonrpc import Id, Json, RpcError
from narrows.adapters.mcp.news import News
from narrows.adapters.mcp.revisions import HANDSHAKES, LOG_LEVELS, STATELESS
from narrows.adapters.mcp.servers import Servers
from narrows.contract import canonical
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.point.point import Point

logger = logging.getLogger(__name__)

_MAX_BURDEN = 256 * 2**20  # bytes of unanswered requests, each counted with its overhead
_OVERHEAD = 64 * 2**10
_MAX_BATCH = 1000
_OFFERED = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
}
_CODES = {
    "request.malformed": jsonrpc.PARSE_ERROR,
    "request.invalid": jsonrpc.INVALID_REQUEST,
    "request.oversized": jsonrpc.INVALID_REQUEST,
    "request.method": jsonrpc.METHOD_NOT_FOUND,
    "request.params": jsonrpc.INVALID_PARAMS,
}

Handler = Callable[[Exchange, Catalog], Awaitable[Json]]


class Session:
    def __init__(self, point: Point, servers: Servers, task: Task, outlet: Outlet) -> None:
        """`outlet` takes what belongs to no request."""
        self._point, self._servers, self.task = point, servers, task
        self._loop = asyncio.get_running_loop()
        self._exchanges: set[Exchange] = set()
        self._burden = 0
        self._catalog: Catalog | None = None
        self._capabilities: Json = {}
        self._log_level: str | None = LOG_LEVELS[0]
        self._idle = asyncio.Event()
        self.revision = HANDSHAKES[0]
        self.news = news = News(point, servers, task, outlet)
        calls = news.calls
        either: dict[str, Handler] = {
            "tools/call": calls.tool,
            "prompts/get": calls.prompt,
            "completion/complete": calls.completion,
            "resources/read": calls.resource,
            "resources/list": calls.resources,
            "tools/list": news.tools,
            "prompts/list": news.prompts,
            "resources/templates/list": news.templates,
        }
        # I0: a method that is in neither table is refused.
        self._stateless_methods = either | {
            "server/discover": self._discover,
            "subscriptions/listen": news.listen,
        }
        self._handshake_methods = either | {
            "initialize": self._initialize,
            "ping": self._nothing,
            "logging/setLevel": self._nothing,
            "resources/subscribe": news.subscribe,
            "resources/unsubscribe": news.unsubscribe,
        }

    def receive(self, data: bytes, outlet: Outlet, respond: Respond) -> Exchange | None:
        try:
            message = canonical.parse(data)
        except Refused as refusal:
            return self.reject(_id_in(data), refusal, outlet, respond)
        return self.handle(message, len(data), outlet, respond)

    def handle(self, message: Any, size: int, outlet: Outlet, respond: Respond) -> Exchange | None:
        """For a transport that has already called `canonical.parse`. It may cancel the exchange."""
        if type(message) is not list:
            return self._one(message, size, outlet, respond)
        if self.revision != revisions.WITH_BATCHES or not 0 < len(message) <= _MAX_BATCH:
            reason = f"A batch needs revision 2025-03-26, and 1 to {_MAX_BATCH} messages."
            return self.reject(None, Refused("request.invalid", reason), outlet, respond)
        answers: list[Any] = []

        def collect(answer: Json | list[Json] | None) -> None:
            answers.append(answer)
            if len(answers) == len(message):
                respond([each for each in answers if each] or None)

        for each in message:
            self._one(each, size // len(message), outlet, collect)
        return None

    def reject(
        self, id: Id | None, refusal: Refused, outlet: Outlet, respond: Respond
    ) -> Exchange | None:
        """Answer a message that is no request. It is charged and recorded like one."""

        async def refuse(exchange: Exchange, catalog: Catalog) -> Json:
            raise refusal

        request = Request(id, "mcp", {}, self.revision, {}, None, None, outlet, respond)
        return self._begin(request, 0, refuse)

    async def drain(self) -> None:
        """The client will say no more. Returns when all that it asked is answered."""
        for exchange in list(self._exchanges):
            exchange.hang_up()
        while self._exchanges:
            self._idle.clear()
            await self._idle.wait()

    def leave(self, outlet: Outlet) -> None:
        """One of the client's streams has closed, and with it the requests that wait there."""
        for exchange in list(self._exchanges):
            if exchange.request.outlet is outlet and not exchange.state:
                exchange.abandon()

    def abandon(self) -> None:
        self.news.close()
        for exchange in list(self._exchanges):
            exchange.abandon()

    def _one(self, message: Any, size: int, outlet: Outlet, respond: Respond) -> Exchange | None:
        fields = message if type(message) is dict else {}
        id, method, params = fields.get("id"), fields.get("method"), fields.get("params")
        params = {} if params is None else params
        if method is None and ("result" in fields or "error" in fields):
            self._answered(id, fields)
        elif type(method) is str and "id" not in fields:
            if method == "notifications/cancelled" and type(params) is dict:
                self._cancel(params.get("requestId"))
        elif (
            fields.get("jsonrpc") == "2.0"
            and type(method) is str
            and jsonrpc.is_id(id)
            and type(params) is dict
        ):
            try:
                return self._dispatch(self._read(id, method, params, outlet, respond), size)
            except Refused as refusal:
                return self.reject(id, refusal, outlet, respond)
            except RpcError as error:
                respond(jsonrpc.failure(id, error))
                return None
        else:
            invalid = Refused("request.invalid", "That is not a JSON-RPC 2.0 request.")
            return self.reject(id if jsonrpc.is_id(id) else None, invalid, outlet, respond)
        respond(None)
        return None

    def _read(
        self, id: Any, method: str, params: Json, outlet: Outlet, respond: Respond
    ) -> Request:
        meta = params.get("_meta") or {}
        if type(meta) is not dict:
            raise malformed("`_meta` must be an object.")
        token = meta.get("progressToken")
        token = token if jsonrpc.is_id(token) else None
        if revisions.REVISION not in meta or method == "initialize":
            self._agree(method, params)
            terms = self.revision, self._capabilities, self._log_level
            return Request(id, method, params, *terms, token, outlet, respond)
        revision, capabilities = meta[revisions.REVISION], meta.get(revisions.CAPABILITIES)
        if type(revision) is not str or type(capabilities) is not dict:
            raise malformed(f"`_meta` needs {revisions.REVISION} and {revisions.CAPABILITIES}.")
        if revision != STATELESS:
            known = {"supported": [STATELESS, *HANDSHAKES], "requested": revision}
            raise RpcError(jsonrpc.UNSUPPORTED_REVISION, "Unsupported protocol version", known)
        level = meta.get(revisions.LOG_LEVEL)
        level = level if level in LOG_LEVELS else None
        return Request(id, method, params, STATELESS, capabilities, level, token, outlet, respond)

    def _agree(self, method: str, params: Json) -> None:
        """New terms hold from the very next message, which may come before the answer."""
        if method == "initialize":
            asked, capabilities = params.get("protocolVersion"), params.get("capabilities")
            self.revision = asked if asked in HANDSHAKES else HANDSHAKES[0]
            self._capabilities = capabilities if type(capabilities) is dict else {}
        elif method == "logging/setLevel":
            if params.get("level") not in LOG_LEVELS:
                raise malformed(f"`level` must be one of {', '.join(LOG_LEVELS)}.")
            self._log_level = params["level"]

    def _dispatch(self, request: Request, size: int) -> Exchange | None:
        stateless = request.revision == STATELESS
        methods = self._stateless_methods if stateless else self._handshake_methods
        if request.method not in methods:
            raise Refused("request.method", f"narrows does not relay {request.method:.120}.")
        if not stateless or (state := request.params.get("requestState")) is None:
            return self._begin(request, size, methods[request.method])
        for exchange in self._exchanges:
            if exchange.state == state:
                exchange.resume(request)
                return exchange
        raise malformed("That `requestState` is unknown, used or expired.")

    def _begin(self, request: Request, size: int, handler: Handler) -> Exchange | None:
        weight = size + _OVERHEAD
        if self._burden + weight > _MAX_BURDEN:
            busy = RpcError(jsonrpc.REFUSED, "Too many requests are unanswered. Wait for some.")
            request.respond(jsonrpc.failure(request.id, busy))
            return None
        exchange = Exchange(request)
        self._exchanges.add(exchange)
        self._burden += weight

        def end(_: object) -> None:
            self._exchanges.remove(exchange)
            self._burden -= weight
            self._idle.set()

        exchange.task = self._loop.create_task(self._run(exchange, handler))
        exchange.task.add_done_callback(end)
        return exchange

    async def _run(self, exchange: Exchange, handler: Handler) -> None:
        outcome: Json | RpcError
        try:
            view = await self._point.view(self.task)
            if self._catalog is None or self._catalog.view is not view:
                self._catalog = Catalog(view)
            outcome = await handler(exchange, self._catalog)
        except Refused as refusal:
            outcome = await self._refused(exchange.request.method, refusal)
        except RpcError as error:
            outcome = error
        except Exception:
            logger.exception("the gateway failed on %r", exchange.request.method)
            outcome = RpcError(jsonrpc.INTERNAL_ERROR, "The gateway failed.")
        await exchange.conclude(outcome)

    async def _refused(self, method: str, refusal: Refused) -> Json | RpcError:
        if not refusal.id:
            refusal = await self._point.refuse(self.task, method, refusal)
        code = _CODES.get(refusal.code, jsonrpc.REFUSED)
        if method == "tools/call" and code != jsonrpc.INVALID_PARAMS:
            return refused_tool(refusal)
        return RpcError(code, str(refusal), {"narrows/decision": refusal.decision()})

    def _answered(self, id: object, message: Json) -> None:
        answer = message["result"] if "result" in message else RpcError.received(message["error"])
        for exchange in self._exchanges:
            if type(id) is str and exchange.request.revision != STATELESS:
                exchange.answered(id, answer)

    def _cancel(self, id: object) -> None:
        for exchange in list(self._exchanges):
            if jsonrpc.is_id(id) and exchange.request.id == id:
                exchange.cancel()

    async def _initialize(self, exchange: Exchange, catalog: Catalog) -> Json:
        self.news.greet(catalog)
        agreed = {"protocolVersion": exchange.request.revision, "serverInfo": revisions.IDENTITY}
        return agreed | _introduction(catalog)

    async def _discover(self, exchange: Exchange, catalog: Catalog) -> Json:
        return {
            "supportedVersions": [STATELESS, *HANDSHAKES],
            "_meta": {revisions.SERVER_INFO: revisions.IDENTITY},
            **_introduction(catalog),
        }

    async def _nothing(self, exchange: Exchange, catalog: Catalog) -> Json:
        return {}


def _introduction(catalog: Catalog) -> Json:
    """Everything is offered, because a later `apply` can grant it."""
    instructions = catalog.instructions()
    return {"capabilities": _OFFERED} | ({"instructions": instructions} if instructions else {})


class _Addressed(msgspec.Struct):
    id: Id | None = None


def _id_in(data: bytes) -> Id | None:
    """The id of a message that failed the strict reading, so that its sender does not hang."""
    with contextlib.suppress(ValueError, msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(data, type=_Addressed).id
    return None
