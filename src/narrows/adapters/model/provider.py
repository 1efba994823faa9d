"""One model call: reserved, judged by the point, sent with the key, and settled."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import aiohttp
import msgspec
from msgspec import Struct

from narrows.adapters.model import usage
from narrows.adapters.model.apis import Api, key_header
from narrows.adapters.model.question import Question, read_question
from narrows.contract.bundle import Price
from narrows.contract.canonical import MAX_BYTES, Json
from narrows.contract.decide import not_granted
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.point.point import Point
from narrows.wire.dialer import CONNECT_SECONDS, Dialer, unreachable
from narrows.wire.upstream import Cleared, Reply, Unsent

ACTION = "model.call"

_PASSED_BACK = ("content-type", "retry-after", "request-id", "x-request-id", "x-should-retry")
_MAY_HAVE_RUN = (408, 499, 502, 504, 524)  # after any other error, a provider bills nothing


class Answer(Struct, frozen=True):
    status: int
    headers: dict[str, str]
    body: bytes = b""  # of a stream: empty


Stream: TypeAlias = Callable[[Answer, bytes], Awaitable[None]]  # given whole events, as they come
Gone: TypeAlias = asyncio.Future[Any]  # done once the client has left
Call: TypeAlias = Callable[..., Awaitable[Reply]]


@dataclass
class _Sending:
    question: Question
    price: Price | None
    headers: Mapping[str, str]
    query: str
    stream: Stream | None
    gone: Gone


class Provider:
    def __init__(self, point: Point) -> None:
        self.point = point
        self._sessions: dict[tuple[str, ...], aiohttp.ClientSession] = {}

    async def ask(
        self,
        task: Task,
        api: Api,
        request: Json,
        *,
        headers: Mapping[str, str] = {},
        query: str = "",
        stream: Stream | None = None,
        gone: Gone | None = None,
        call: Call | None = None,
    ) -> Answer:
        """`call` stands in for `Point.call` where the kernel asks for itself."""
        try:
            view = await self.point.view(task)
            if ACTION not in view.bundle.tools:
                raise not_granted(ACTION)
            question = read_question(api, request, view.bundle.model)
            price = usage.price_of(question.model, view.bundle.model, view.authority.grant.budget)
        except Refused as refusal:
            raise await self.point.refuse(task, ACTION, refusal) from None
        gone = gone or asyncio.get_running_loop().create_future()
        forward = partial(self._send, _Sending(question, price, headers, query, stream, gone))
        reserve = usage.most(question, price)
        reply = await (call or self.point.call)(
            task, ACTION, question.arguments, forward, reserve=reserve
        )
        if not isinstance(reply.body, Answer):
            raise Refused("server.lost", "The model provider broke off its answer.")
        return reply.body

    async def forward(self, cleared: Cleared) -> Reply:
        """A bare call holds only a digest, so there is nothing to send."""
        raise Unsent("request.protocol", f"{ACTION} is made through the model proxy.")

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()

    async def _send(self, sending: _Sending, cleared: Cleared) -> Reply:
        api, url = sending.question.api, cleared.server.url
        headers, key = {**sending.headers, "content-type": "application/json"}, ""
        if api.family == "anthropic":
            headers.setdefault("anthropic-version", "2023-06-01")
        if secret := cleared.bundle.model.secret:
            try:
                key = (await self.point.broker.secret(cleared.task.tenant, secret)).strip()
            except Refused as refusal:
                raise Unsent.of(refusal) from None
            headers |= key_header(api.family, key)
        if sending.gone.done():
            raise Unsent("client.gone", "The client has left.")
        session = self._session(url, cleared.bundle.network.private)
        tally, answer = usage.Tally(sending.question), None
        try:
            async with (
                _until(sending.gone),
                session.post(
                    url + api.path + sending.query, data=sending.question.body, headers=headers
                ) as response,
            ):
                answer = await _receive(sending, response, tally, key)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise unreachable(url, getattr(error, "certificate_error", error)) from None
        except aiohttp.ClientError:
            pass  # what the provider has said of usage so far still counts
        tokens, failed = tally.tokens(), answer.status >= 400 if answer else not tally.final
        if answer and failed and answer.status not in _MAY_HAVE_RUN:
            tokens = tokens or usage.Tokens()
        used = tokens.meters(sending.price) if tokens else {}
        return Reply(body=answer, failed=failed, used=used)

    def _session(self, url: str, private: tuple[str, ...]) -> aiohttp.ClientSession:
        if (key := (url, *private)) not in self._sessions:
            patience = aiohttp.ClientTimeout(total=None, sock_connect=CONNECT_SECONDS)
            self._sessions[key] = Dialer(url, private=private).session(timeout=patience)
        return self._sessions[key]


@asynccontextmanager
async def _until(gone: Gone) -> AsyncIterator[None]:
    """Hangs up when the client does, or the provider would go on writing, and billing."""
    inside = True
    try:
        async with asyncio.timeout(None) as patience:
            gone.add_done_callback(lambda _: patience.reschedule(0) if inside else None)
            yield
    except TimeoutError:
        if not patience.expired():
            raise
    finally:
        inside = False


async def _receive(
    sending: _Sending, response: aiohttp.ClientResponse, tally: usage.Tally, key: str
) -> Answer:
    status, body = response.status, bytearray()
    headers = {name: response.headers[name] for name in _PASSED_BACK if name in response.headers}
    if status == 401:  # providers quote part of a key that they do not know
        remedy = "The operator can set the `secret` of [model] with `narrows secret set`."
        raise Unsent("model.key", "The model provider does not accept the key.", remedy)
    if sending.stream and status == 200 and response.content_type == "text/event-stream":
        begun = Answer(status, headers)
        async for events in _whole_events(response):
            await sending.stream(begun, _tallied(events, tally, sending.question.wants_usage))
    else:
        async for chunk in response.content.iter_any():
            body += chunk
            _require_bounded(body)
        tally.note(_decoded(bytes(body)))
        tally.final = True
    if status >= 400 and key:
        body = body.replace(key.encode(), b"[the key]")
    return Answer(status, headers, bytes(body))


async def _whole_events(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    held = b""
    async for chunk in response.content.iter_any():
        events, end, held = (held + chunk).replace(b"\r\n", b"\n").rpartition(b"\n\n")
        _require_bounded(held)
        if end:
            yield events + end
    if held:
        yield held


def _tallied(events: bytes, tally: usage.Tally, wants_usage: bool) -> bytes:
    """Without the event that the client did not ask for: it has no `choices[0]`."""
    if b'"usage"' not in events:
        return events
    kept = []
    for event in events.split(b"\n\n"):
        data = _decoded(b"\n".join(ln[5:] for ln in event.split(b"\n") if ln.startswith(b"data:")))
        tally.note(data)
        if wants_usage or not (
            type(data) is dict and data.get("usage") and not data.get("choices")
        ):
            kept.append(event)
    return b"\n\n".join(kept)


def _decoded(raw: bytes) -> Json:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(raw)
    return None


def _require_bounded(held: bytes | bytearray) -> None:
    if len(held) > MAX_BYTES:
        raise Refused("server.too_large", f"The model's answer is over {MAX_BYTES >> 20} MiB.")
