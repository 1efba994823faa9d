"""HTTP/1.1 on a channel. Each message is read strictly and written afresh, so that the proxy and
a server cannot disagree on where a request ends, or on whom it is for."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import h11
import msgspec
from msgspec import Struct

from narrows.adapters.egress.channel import Channel, Pay
from narrows.contract.kinds import Place, Value, read
from narrows.contract.refusal import Refused

Headers: TypeAlias = list[tuple[bytes, bytes]]

_MAX_HEAD = 1 << 16
_LINGER_SECONDS = 2

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authorization proxy-authenticate te trailer"
    b" upgrade http2-settings alt-svc".split()
)
# With these, a server would act on another method, host or path than the one that was judged.
_OVERRIDES = frozenset(
    b"x-http-method-override x-http-method x-method-override forwarded x-forwarded-host x-host"
    b" x-forwarded-server x-forwarded-prefix x-original-host x-original-url x-rewrite-url".split()
)
_REWRITTEN = frozenset(b"host expect content-length transfer-encoding".split())
_WEBSOCKET = [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]


class Peer:
    """One end's view of the exchange in hand."""

    def __init__(self, channel: Channel, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.channel, self.http = channel, h11.Connection(role, _MAX_HEAD)

    def start_over(self, unread: bytes = b"") -> None:
        self.http = h11.Connection(self.http.our_role, _MAX_HEAD)
        if unread:
            self.http.receive_data(unread)

    @property
    def unread(self) -> bytes:
        return self.http.trailing_data[0]

    async def next(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.channel.receive())
        return event

    async def send(self, event: h11.Event, pay: Pay | None = None) -> None:
        written = self.http.send(event) or b""
        if pay:
            await pay(len(written))
        await self.channel.send(written)

    async def pass_body(self, sink: "Peer", pay: Pay) -> None:
        while isinstance(event := await self.next(), h11.Data):
            await sink.send(event, pay)
        await sink.send(h11.EndOfMessage())  # without trailers, which nobody has judged

    async def pass_sized_body(self, sink: "Peer", pay: Pay, size: int) -> None:
        """Past the parser, which would copy it twice. The answer to a HEAD has only the size."""
        if isinstance(event := self.http.next_event(), h11.EndOfMessage):
            return
        if isinstance(event, h11.Data):
            await sink.send(event, pay)
            size -= len(event.data)
        if await self.channel.pour(sink.channel, pay, size):
            raise ConnectionResetError

    async def hang_up(self) -> None:
        """Raises once the peer has left."""
        while len(self.unread) < _MAX_HEAD:
            if not (more := await self.channel.receive()):
                raise Refused("client.gone", "The client has left.")
            self.http.receive_data(more)
        await asyncio.Event().wait()

    async def refuse(self, refusal: Refused) -> None:
        """If an answer has begun, closing the connection is all that can be said."""
        if self.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return
        failed = refusal.code in ("network.unreachable", "server.lost")
        status = 400 if refusal.code.startswith("request.") else 502 if failed else 403
        body = f"narrows: {refusal}\n".encode()
        headers: Headers = [
            (b"Content-Type", b"text/plain; charset=utf-8"),
            (b"X-Content-Type-Options", b"nosniff"),
            (b"Content-Length", b"%d" % len(body)),
            (b"Narrows-Decision", msgspec.json.encode(refusal.decision())),
            (b"Connection", b"close"),
        ]
        reason = f"narrows: {refusal.code}"  # many programs show no more than this
        await self.send(h11.Response(status_code=status, reason=reason, headers=headers))
        await self.channel.send(body)
        self.channel.say_no_more()
        with suppress(TimeoutError):  # closing on an unread body would lose the answer
            async with asyncio.timeout(_LINGER_SECONDS):
                while await self.channel.receive():
                    pass


class Asked(Struct, frozen=True):
    """A request that has one reading."""

    head: h11.Request
    method: str  # UPGRADE for a WebSocket, which is no mere GET
    url: Value
    framing: Headers  # of its body, if it has one

    @property
    def sends(self) -> str:
        streams = self.method in ("CONNECT", "UPGRADE")
        return "a stream" if streams else "headers and a body" if self.framing else "headers"

    def rewritten(self, url: str, added: Mapping[str, str]) -> h11.Request:
        """For the URL that was judged, with the headers that the operator adds."""
        authority, _, target = url.partition("://")[2].partition("/")
        own = [(name.encode(), value.encode()) for name, value in added.items()]
        dropped = _OVERRIDES | _REWRITTEN | {_spelling(name) for name, _ in own}
        headers = [(b"Host", authority.encode()), *_without(self.head, dropped), *own]
        if self.method == "UPGRADE":
            headers += _WEBSOCKET
        elif self.framing:
            # A server that ignores a body would read it as the next request, so let there be none.
            headers += [*self.framing, (b"Connection", b"close")]
        try:
            return h11.Request(method=self.head.method, target=f"/{target}", headers=headers)
        except h11.LocalProtocolError:  # its message would quote the secret
            raise Refused("secret.invalid", "A credential cannot be sent as a header.") from None


def read_request(head: h11.Request, origin: str) -> Asked:
    """`origin` is that of the CONNECT which this request came inside, if any."""
    method, target, headers = head.method.decode(), head.target.decode(), dict(head.headers)
    if method.upper() == "TRACE" or (origin and method == "CONNECT"):
        raise _malformed(f"{method} is not passed on")
    if method == "CONNECT":
        return Asked(head, method, _origin("https", target), [])
    if origin and not target.startswith("/"):
        raise _malformed("its target is not a path")
    url = _url(origin + target)
    stated = headers.get(b"host", b"").decode("latin-1")
    if stated and _origin(url.parts[0], stated).parts[:3] != url.parts[:3]:
        raise Refused("network.host", f"The Host header does not name {url.parts[1]:.255}.")

    framing = [(n, v) for n, v in head.headers if n in (b"content-length", b"transfer-encoding")]
    if len(framing) > 1:
        raise _malformed("it has both Content-Length and Transfer-Encoding")
    if method in ("GET", "HEAD"):
        if framing and framing[0][1] != b"0":
            raise _malformed(f"a {method} has no body")
        framing = []
    if method == "GET" and headers.get(b"upgrade", b"").lower() == b"websocket":
        method = "UPGRADE"
    return Asked(head, method, url, framing)


def passed_back(head: h11.Response | h11.InformationalResponse, secrets: Iterable[str]) -> Any:
    """A server's answer, without any header that repeats a credential."""
    headers = _without(head, frozenset())
    for secret in secrets:
        headers = [(name, value) for name, value in headers if secret.encode() not in value]
    if head.status_code == 101:
        headers += _WEBSOCKET
    return type(head)(status_code=head.status_code, reason=head.reason, headers=headers)


def _without(head: Any, names: frozenset[bytes]) -> Headers:
    dropped = names | _HOP_BY_HOP
    return [(n, value) for n, value in head.headers.raw_items() if _spelling(n) not in dropped]


def _spelling(name: bytes) -> bytes:
    return name.lower().replace(b"_", b"-")  # CGI and WSGI servers do not tell them apart


def _origin(scheme: str, authority: str) -> Value:
    if set(authority) & set("/\\?#@"):
        raise _malformed("its host is not HOST or HOST:PORT")
    return _url(f"{scheme}://{authority}/")


def _url(text: str) -> Value:
    try:
        return read("url", text, Place())
    except ValueError as error:
        raise _malformed(f"its target {error}") from None


def _malformed(cause: str) -> Refused:
    return Refused("request.malformed", f"The proxy cannot take this request: {cause}.")
