"""The JSON-RPC conversation with one server: which answer, report or question belongs to whom."""

import asyncio
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec

from narrows.adapters.mcp import jsonrpc
from narrows.adapters.mcp.jsonrpc import Id, Json, Result, RpcError
from narrows.adapters.mcp.revisions import QUESTIONS

_MAX_OPEN_QUESTIONS = 16


class NotSent(Exception):
    """The request never reached the server."""


class Lost(Exception):
    """The request may have reached the server, and no answer will come."""


class Asker(Protocol):
    """The client's side of a call: where a server's reports and questions go while it runs."""

    @property
    def client(self) -> object: ...
    @property
    def wants_progress(self) -> bool: ...
    @property
    def log_level(self) -> str | None: ...
    def capabilities(self) -> Json: ...
    def progress(self, params: Json) -> None: ...
    def log(self, params: Json) -> None: ...
    async def answer(self, method: str, params: Json, key: str) -> Json: ...


@dataclass(slots=True)
class Call:
    id: int
    answer: asyncio.Future[Result]
    asker: Asker | None
    headers: Mapping[str, str] | None


class Channel(Protocol):
    """A transport. It hands what arrives to its `Peer`."""

    def send(self, message: Json, call: Call | None = None) -> None: ...
    def cancel(self, call: Call) -> None: ...
    def speak(self, revision: str) -> None: ...
    async def close(self) -> None: ...


class _Message(msgspec.Struct):
    id: Id | None = None
    method: str | None = None
    params: Json | None = None
    result: Result | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Message | list[_Message]).decode


class Peer:
    channel: Channel

    def __init__(self, notified: Callable[[str, Json], None], gone: Callable[[], None]) -> None:
        self._notified = notified
        self._gone = gone
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count(1)
        self._calls: dict[Id, Call] = {}
        self._questions: dict[Id, tuple[asyncio.Task[None], Asker | None]] = {}
        self.alive = True

    def start(
        self,
        method: str,
        params: Json,
        asker: Asker | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Call:
        if not self.alive:
            raise NotSent("it has ended")
        call = Call(next(self._ids), self._loop.create_future(), asker, headers)
        if asker and asker.wants_progress:
            # Clients choose their tokens, so two could choose the same. Our ids are unique.
            params = params | {"_meta": params.get("_meta", {}) | {"progressToken": call.id}}
        self._calls[call.id] = call
        self.channel.send(jsonrpc.request(call.id, method, params), call)
        return call

    async def finish(self, call: Call) -> Result:
        try:
            return await call.answer
        finally:
            self.abandon(call)

    def abandon(self, call: Call) -> None:
        """Cancel the call at the server if it is unanswered, and any question that it raised."""
        if self._calls.pop(call.id, None) and self.alive:
            self.channel.cancel(call)
        for question, asker in self._questions.values():
            if asker and asker is call.asker:
                question.cancel()

    def fail(self, call: Call, error: Exception) -> None:
        if self._calls.pop(call.id, None) and not call.answer.done():
            call.answer.set_exception(error)

    def receive(self, data: bytes, via: Call | None = None) -> None:
        """Take one message. `via` is the call on whose own stream it came, if it has one."""
        try:
            # Results pass through as bytes. JSON allows line breaks between tokens, where they
            # would let a server put a message of its own on a client's line.
            decoded = _decode(data.replace(b"\r", b" ").replace(b"\n", b" "))
        except (ValueError, msgspec.DecodeError, RecursionError):
            if data.startswith(b"{") and b'"jsonrpc"' in data:  # else it is a stray print
                self._unreadable("it sent a malformed or too deeply nested message", via)
            return
        for message in decoded if isinstance(decoded, list) else (decoded,):
            if message.method is None:
                self._answered(message, via)
            elif message.id is None:
                self._reported(message.method, message.params or {}, via)
            else:
                self._asked(message.id, message.method, message.params or {}, via)

    def oversized(self) -> None:
        self._unreadable(jsonrpc.TOO_LARGE, None)

    def ended(self) -> None:
        if self.alive:
            self.alive = False
            self._gone()
            for call in list(self._calls.values()):
                self.fail(call, Lost("it ended before it answered"))
            for question, _ in self._questions.values():
                question.cancel()

    def _unreadable(self, why: str, via: Call | None) -> None:
        # On a shared stream nobody can tell whose answer it was, so nobody is left waiting.
        if via:
            self.fail(via, Lost(why))
            return
        for call in list(self._calls.values()):
            self.fail(call, Lost(why))
        self.ended()

    def _answered(self, message: _Message, via: Call | None) -> None:
        call = via if message.id is None else self._calls.get(message.id)
        if call is None:
            return
        if message.result is None:
            self.fail(call, RpcError.received(message.error))
        elif self._calls.pop(call.id, None) and not call.answer.done():
            call.answer.set_result(message.result)

    def _reported(self, method: str, params: Json, via: Call | None) -> None:
        # I3: a task gains a server's classes by a call, so reports pass only during one.
        match method, params:
            case "notifications/progress", {"progressToken": int(token)}:
                if (call := self._calls.get(token)) and call.asker:
                    call.asker.progress(params)
            case "notifications/message", _:
                if asker := self._asker(via):
                    asker.log(params)
            case "notifications/cancelled", {"requestId": int(id) | str(id)}:
                if id in self._questions:
                    self._questions[id][0].cancel()
            case _:
                self._notified(method, params)

    def _asker(self, via: Call | None) -> Asker | None:
        """Whose call a message belongs to. Between two clients, narrows does not guess."""
        if via:
            return via.asker if via.id in self._calls else None
        askers = [call.asker for call in self._calls.values() if call.asker]
        if askers and all(asker.client is askers[0].client for asker in askers):
            busy = [asker for _, asker in self._questions.values()]
            return next((asker for asker in reversed(askers) if asker not in busy), askers[-1])
        return None

    def _asked(self, id: Id, method: str, params: Json, via: Call | None) -> None:
        if id in self._questions or len(self._questions) >= _MAX_OPEN_QUESTIONS:
            busy = RpcError(jsonrpc.INVALID_REQUEST, "Too many requests are open.")
            self.channel.send(jsonrpc.failure(id, busy))
            return
        asker = self._asker(via)
        task = self._loop.create_task(self._reply(id, method, params, asker))
        self._questions[id] = task, asker
        task.add_done_callback(lambda _: self._questions.pop(id))

    async def _reply(self, id: Id, method: str, params: Json, asker: Asker | None) -> None:
        try:
            reply = jsonrpc.success(id, await answer(method, params, asker))
        except RpcError as error:
            reply = jsonrpc.failure(id, error)
        except asyncio.CancelledError:
            withdrawn = RpcError(jsonrpc.INTERNAL_ERROR, "The call that this belongs to has ended.")
            self.channel.send(jsonrpc.failure(id, withdrawn))
            raise
        self.channel.send(reply)


async def answer(method: str, params: Json, asker: Asker | None, key: str = "") -> Json:
    """The answer to a server's question, whichever way its revision asks."""
    if method == "ping":
        return {}
    if method not in QUESTIONS:
        raise RpcError(jsonrpc.METHOD_NOT_FOUND, "narrows does not relay this method.")
    if asker:
        return await asker.answer(method, params, key)
    if method == "roots/list":
        return {"roots": []}
    raise RpcError(jsonrpc.REFUSED, "narrows cannot tell which client's call this belongs to.")
