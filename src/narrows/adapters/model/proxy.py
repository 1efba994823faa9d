"""The model proxy as an ASGI application, for a sandbox's socket or for an HTTP listener."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeAlias

import msgspec
from starlette.types import Message, Receive, Scope, Send

from narrows.adapters.model.apis import APIS, Family, error
from narrows.adapters.model.provider import ACTION, Answer, Provider
from narrows.contract.canonical import MAX_BYTES, Json, parse
from narrows.contract.refusal import Refused
from narrows.contract.task import Task

# No other header goes on: some pick another account, route or model at the provider.
_PASSED_ON = ("anthropic-version", "anthropic-beta", "openai-beta", "user-agent")

Identify: TypeAlias = Callable[[str], Awaitable[Task]]  # given the client's API key


class ModelProxy:
    """On a listener the API key is a task's credential. A sandbox's socket has one task anyway."""

    def __init__(self, provider: Provider, identify: Identify) -> None:
        self._provider, self._identify = provider, identify

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        anthropic = path.startswith("/v1/messages") or "anthropic-version" in headers
        client = _Client("anthropic" if anthropic else "openai", receive, send)
        try:
            key = headers.get("authorization", "").partition(" ")[2] or headers.get("x-api-key", "")
            task = await self._identify(key)
            try:
                if scope["method"] != "POST" or path not in APIS:
                    reason = f"The model proxy does not serve {scope['method']} {path:.120}."
                    raise Refused("model.path", reason, f"It serves POST {', '.join(APIS)}.")
                request = await client.request()
            except Refused as refusal:
                raise await self._provider.point.refuse(task, ACTION, refusal) from None
            answer = await self._provider.ask(
                task,
                APIS[path],
                request,
                headers={name: headers[name] for name in _PASSED_ON if name in headers},
                query="?beta=true" if scope["query_string"] == b"beta=true" else "",
                stream=client.stream,
                gone=client.gone,
            )
            await client.finish(answer)
        except Refused as refusal:
            await client.refuse(refusal)
        finally:
            client.stop_watching()


class _Client:
    def __init__(self, family: Family, receive: Receive, send: Send) -> None:
        self._family, self._receive, self._send = family, receive, send
        self.gone: asyncio.Future[Message] | None = None
        self._streaming = False

    async def request(self) -> Json:
        body, more = bytearray(), True
        while more and len(body) <= MAX_BYTES:
            message = await self._receive()
            body += message.get("body", b"")
            more = message.get("more_body", False)
        self.gone = asyncio.ensure_future(self._receive())
        return parse(bytes(body))

    async def stream(self, answer: Answer, events: bytes) -> None:
        if not self._streaming:
            self._streaming = True
            await self._start(answer.status, answer.headers)
        await self._send({"type": "http.response.body", "body": events, "more_body": True})

    async def finish(self, answer: Answer) -> None:
        if not self._streaming:
            length = {"content-length": str(len(answer.body))}
            await self._start(answer.status, answer.headers | length)
        await self._send({"type": "http.response.body", "body": answer.body})

    async def refuse(self, refusal: Refused) -> None:
        status, told = error(self._family, refusal)
        body = msgspec.json.encode(told)
        if self._streaming:
            body = b"event: error\ndata: %b\n\n" % body
        await self.finish(Answer(status, {"content-type": "application/json"}, body))

    def stop_watching(self) -> None:
        if self.gone:
            self.gone.cancel()

    async def _start(self, status: int, headers: Mapping[str, str]) -> None:
        listed = [(name.encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": listed})
