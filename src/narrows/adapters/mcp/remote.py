"""Streamable HTTP to a server."""

import asyncio
import base64
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import aiohttp

from narrows.adapters.mcp import jsonrpc
from narrows.adapters.mcp.jsonrpc import MAX_MESSAGE_BYTES, Json
from narrows.adapters.mcp.peer import Call, Lost, NotSent, Peer
from narrows.adapters.mcp.revisions import REVISION, STATELESS
from narrows.contract.manifest import Secret
from narrows.contract.refusal import Refused
from narrows.wire.background import Background
from narrows.wire.http import read_within
from narrows.wire.secrets import masked

NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_NO_DEADLINE = aiohttp.ClientTimeout(total=None, sock_connect=30)
_MAX_ERRANDS = 256
_RETRY_SECONDS = 1.0


class RemoteChannel:
    def __init__(
        self,
        peer: Peer,
        http: aiohttp.ClientSession,
        url: str,
        headers: Mapping[str, str],
        stated: Mapping[str, str | Secret],
        tools: Mapping[str, Json],
    ) -> None:
        self._own, self._stated = headers, stated
        self._peer = peer
        self._http = http
        self._url = url
        self._headers = {"Accept": "application/json, text/event-stream", **headers}
        self._tools = tools
        self._stateless = False
        self._streams: dict[int, asyncio.Task[None]] = {}
        self._errands = Background()
        self._initialized: asyncio.Task[None] | None = None

    def speak(self, revision: str) -> None:
        self._stateless = revision == STATELESS
        self._headers["MCP-Protocol-Version"] = revision

    def send(self, message: Json, call: Call | None = None) -> None:
        if call:
            stream = self._streams[call.id] = asyncio.create_task(self._exchange(message, call))
            stream.add_done_callback(lambda _: self._streams.pop(call.id))
        elif len(self._errands) >= _MAX_ERRANDS:
            self._peer.ended()
        elif self._peer.alive:
            errand = self._errands.spawn(self._tell(message))
            if message.get("method") == "notifications/initialized":
                self._initialized = errand
                self._errands.spawn(self._listen())

    def cancel(self, call: Call) -> None:
        if stream := self._streams.get(call.id):
            stream.cancel()
        if not self._stateless:  # there, closing the stream is the signal
            self.send(jsonrpc.notification("notifications/cancelled", {"requestId": call.id}))

    async def close(self) -> None:
        running = [*self._streams.values(), *self._errands]
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        async with self._http:
            if "Mcp-Session-Id" in self._headers:
                with contextlib.suppress(aiohttp.ClientError, OSError, Refused):
                    async with asyncio.timeout(2), await self._open("DELETE", {}):
                        pass

    async def _open(
        self, verb: str, headers: Mapping[str, str], message: Json | None = None
    ) -> aiohttp.ClientResponse:
        typed = {"Content-Type": "application/json"} if message else {}
        return await self._http.request(
            verb,
            self._url,
            headers={**self._headers, **typed, **headers},
            data=message and jsonrpc.encode(message),
            allow_redirects=False,  # I0: the bundle names the server, and the server names no other
            timeout=_NO_DEADLINE,
        )

    async def _tell(self, message: Json) -> None:
        with contextlib.suppress(aiohttp.ClientError, OSError, Refused):
            async with asyncio.timeout(30), await self._open("POST", {}, message):
                pass

    async def _listen(self) -> None:
        """Hold the stream on which a server with a session says that something changed."""
        await self._after_handshake()
        while True:
            with contextlib.suppress(aiohttp.ClientError, OSError, Refused, Lost):
                async with await self._open("GET", {}) as response:
                    if response.content_type != "text/event-stream":
                        return
                    await self._read_events(response, None)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _after_handshake(self) -> None:
        if self._initialized and not self._initialized.done():
            await asyncio.wait([self._initialized])

    async def _exchange(self, message: Json, call: Call) -> None:
        await self._after_handshake()
        try:
            await self._post(message, call)
        except (NotSent, Lost, Refused) as error:  # the dialer's refusals pass as they are
            self._peer.fail(call, error)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            self._peer.fail(call, NotSent("it cannot be reached"))
        except (aiohttp.ClientError, OSError):
            self._peer.fail(call, Lost("the connection broke"))
        finally:
            self._peer.fail(call, Lost("it closed the stream without an answer"))

    async def _post(self, message: Json, call: Call) -> None:
        headers = {**self._mirrored(message), **(call.headers or {})}
        async with await self._open("POST", headers, message) as response:
            if response.status == 404 and "Mcp-Session-Id" in self._headers:
                self._peer.fail(call, NotSent("it has forgotten the session"))
                self._peer.ended()
                return
            if message["method"] == "initialize" and "Mcp-Session-Id" in response.headers:
                self._headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
            if response.content_type != "text/event-stream":
                self._receive(await _body(response), call)
                unanswered = NotSent if 400 <= response.status < 500 else Lost
                raise unanswered(f"it answered HTTP {response.status} with no MCP result")
            last_event = await self._read_events(response, call)
        while last_event and not call.answer.done():  # a server may ask to be polled
            await asyncio.sleep(_RETRY_SECONDS)
            try:
                async with await self._open("GET", {"Last-Event-ID": last_event}) as response:
                    last_event = await self._read_events(response, call)
            except (aiohttp.ClientError, Refused, ValueError) as error:
                raise Lost("the connection broke") from error

    async def _read_events(self, response: aiohttp.ClientResponse, via: Call | None) -> str | None:
        """Hand on each server-sent event, and return the id of the last."""
        last_event, line, data = None, bytearray(), bytearray()
        async for chunk in response.content.iter_any():
            *ends, rest = chunk.split(b"\n")
            for end in ends:
                name, _, value = (line + end).removesuffix(b"\r").partition(b":")
                line.clear()
                if name == b"data":
                    data += value.removeprefix(b" ") + b"\n"
                elif name == b"id":
                    last_event = value.strip().decode("latin-1")
                elif not name and not value and data:
                    self._receive(bytes(data), via)
                    data.clear()
            line += rest
            if len(line) + len(data) > MAX_MESSAGE_BYTES:
                raise Lost(jsonrpc.TOO_LARGE)
        return last_event

    def _receive(self, data: bytes, via: Call | None) -> None:
        sent = via.headers if via and via.headers else self._own
        self._peer.receive(masked(data, self._stated, sent), via)

    def _mirrored(self, message: Json) -> dict[str, str]:
        """The headers in which a stateless request repeats parts of its body, for routers."""
        method, params = message["method"], message["params"]
        if REVISION not in params.get("_meta", ()):
            return {}
        mirrored = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": method}
        if method in NAMED_BY:
            mirrored["Mcp-Name"] = params[NAMED_BY[method]]
        if method == "tools/call":
            schema = self._tools.get(params["name"], {}).get("inputSchema")
            mirrored.update(mirrored_arguments(schema, params["arguments"]))
        return {name: header_value(value) for name, value in mirrored.items()}


def mirrored_arguments(schema: Any, value: Any) -> Iterator[tuple[str, str]]:
    """The `Mcp-Param-*` headers that a tool's schema asks for, before `header_value`."""
    match schema, value:
        case {"x-mcp-header": str(name)}, str():
            yield f"Mcp-Param-{name}", value
        case {"x-mcp-header": str(name)}, int():
            yield f"Mcp-Param-{name}", jsonrpc.encode(value).decode()
        case {"properties": dict(properties)}, dict():
            for key, inner in properties.items():
                yield from mirrored_arguments(inner, value.get(key))


def header_value(text: str) -> str:
    plain = text.isascii() and text.isprintable() and text == text.strip()
    if plain and not (text.startswith("=?base64?") and text.endswith("?=")):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


async def _body(response: aiohttp.ClientResponse) -> bytes:
    if (body := await read_within(response.content.iter_any(), MAX_MESSAGE_BYTES)) is None:
        raise Lost(jsonrpc.TOO_LARGE)
    return body
