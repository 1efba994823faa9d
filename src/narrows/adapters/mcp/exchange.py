"""One request from a client, until its answer, with the questions put to the client meanwhile."""

import asyncio
import itertools
import secrets
from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

from narrows.adapters.mcp import jsonrpc, revisions
from narrows.adapters.mcp.jsonrpc import Id, Json, RpcError
from narrows.adapters.mcp.revisions import STATELESS

_GATHER_SECONDS = 0.02  # for the other questions of a round to pass the point
_PARKED_SECONDS = 900
_MAY_NEED_INPUT = frozenset({"tools/call", "prompts/get", "resources/read"})
_NOT_THE_REQUEST = frozenset({"_meta", "requestState", "inputResponses"})

Respond = Callable[[Json | list[Json] | None], None]


class Outlet(Protocol):
    """Where a transport takes messages for the client that are not the answer."""

    @property
    def congested(self) -> bool: ...
    def send(self, message: bytes, /) -> None: ...


class Request(Struct, frozen=True):
    """A request, with the terms on which it came: its connection's, or those in its `_meta`."""

    id: Id | None  # None for a message that is no request
    method: str
    params: Json
    revision: str
    capabilities: Json
    log_level: str | None
    progress_token: Id | None
    outlet: Outlet
    respond: Respond


class Exchange:
    """A stateless client cannot be sent a question.

    It gets `input_required` instead, while the call stays parked here under a random, single-use
    `state`. Its retry carries the answers to that same call, so the effect happens only once.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self.task: asyncio.Task[None] | None = None
        self.state: str | None = None
        self._open = True  # the client is waiting on `request`
        self._questions: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
        early = request.params.get("inputResponses")  # from a client that knows the questions
        self._early: Json = dict(early) if isinstance(early, dict) else {}
        self._resumed: asyncio.Event | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._deaf = self._gone = False
        self.effect_sent = False

    def gone(self) -> bool:
        return self._gone

    def notify(self, method: str, params: Json) -> None:
        """Reports are dropped while the client is behind, so a flood cannot pile up."""
        if self._open and not self.request.outlet.congested:
            self.request.outlet.send(jsonrpc.encode(jsonrpc.notification(method, params)))

    async def ask(self, method: str, params: Json, key: str = "") -> Json:
        """`key` is the server's name for the question, which only a stateless client is shown."""
        request = self.request
        stateless = request.revision == STATELESS
        if self._deaf or (stateless and request.method not in _MAY_NEED_INPUT):
            raise _unanswerable()
        if stateless and isinstance(early := self._early.pop(key, None), dict):
            return early
        if not (stateless and key) or key in self._questions:
            key = f"narrows-{next(_keys)}"
        answer: asyncio.Future[Json] = asyncio.Future()
        self._questions[key] = {"method": method, "params": params}, answer
        try:
            if stateless:
                answer.get_loop().call_later(_GATHER_SECONDS, self._park)
            else:
                if params.get("mode") == "url":
                    params = {"elicitationId": key, **params}
                request.outlet.send(jsonrpc.encode(jsonrpc.request(key, method, params)))
            return await answer
        except asyncio.CancelledError:
            if not stateless:
                self.notify("notifications/cancelled", {"requestId": key})
            raise
        finally:
            del self._questions[key]

    def answered(self, key: str, answer: object) -> None:
        _, waiting = self._questions.get(key, (None, None))
        if waiting is None or waiting.done():
            return
        if isinstance(answer, dict):
            waiting.set_result(answer)
        else:
            waiting.set_exception(answer if isinstance(answer, RpcError) else _unanswerable())

    def resume(self, retry: Request) -> None:
        answers = retry.params.get("inputResponses") or {}
        if _essence(retry) != _essence(self.request) or not isinstance(answers, dict):
            raise RpcError(jsonrpc.INVALID_PARAMS, "A retry must repeat its request unchanged.")
        self.request, self.state, self._open = retry, None, True
        if self._expiry and self._resumed:
            self._expiry.cancel()
            self._resumed.set()
        for key, answer in answers.items():
            self.answered(key, answer)
        self._park()

    def hang_up(self) -> None:
        """The client will say no more: what it has asked is answered, and it is asked nothing."""
        self._deaf = True
        if self.state or self.request.method == "subscriptions/listen":
            self.cancel()
        for key in self._questions:
            self.answered(key, None)

    def abandon(self) -> None:
        """The client is gone. An effect that was sent completes, and is kept for a retry."""
        self._gone = True
        self.hang_up()
        self._respond(None)
        if not self.effect_sent:
            self.cancel()

    def cancel(self) -> None:
        self.state, self._gone = None, True
        if self._expiry:
            self._expiry.cancel()
        self._respond(None)
        if self.task:
            self.task.cancel()

    async def conclude(self, outcome: Json | RpcError) -> None:
        if self.state and self._resumed:
            await self._resumed.wait()
        request = self.request
        if isinstance(outcome, RpcError):
            self._respond(jsonrpc.failure(request.id, outcome))
        else:
            result = revisions.result_for(request.revision, request.method, outcome)
            self._respond(jsonrpc.success(request.id, result))

    def _park(self) -> None:
        asked = {
            key: asked for key, (asked, answer) in self._questions.items() if not answer.done()
        }
        if not (asked and self._open):
            return
        self.state, self._resumed = secrets.token_urlsafe(24), asyncio.Event()
        self._expiry = asyncio.get_running_loop().call_later(_PARKED_SECONDS, self.cancel)
        needs = {"resultType": "input_required", "inputRequests": asked, "requestState": self.state}
        self._respond(jsonrpc.success(self.request.id, needs))

    def _respond(self, message: Json | None) -> None:
        if self._open:
            self._open = False
            self.request.respond(message)


_keys = itertools.count(1)


def _essence(request: Request) -> tuple[str, Json]:
    return request.method, {k: v for k, v in request.params.items() if k not in _NOT_THE_REQUEST}


def _unanswerable() -> RpcError:
    return RpcError(jsonrpc.INTERNAL_ERROR, "The client gave no answer.")
