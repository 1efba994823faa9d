"""One connection from a sandbox. Each request on it is a call of its own."""

import asyncio
import re
import socket
import ssl
from contextlib import suppress
from functools import partial

import h11

from narrows.adapters.egress import tls
from narrows.adapters.egress.channel import Channel, together
from narrows.adapters.egress.messages import Asked, Peer, passed_back, read_request
from narrows.adapters.egress.passage import Passage
from narrows.contract.refusal import Refused
from narrows.wire.dialer import CONNECT_SECONDS, client_tls, endpoint, unreachable
from narrows.wire.upstream import Cleared, Reply

IDLE_SECONDS = 120

_OPENING_SECONDS = 15
_HANDSHAKE_BYTES = 2048
_METHOD = re.compile(rb"[A-Z]+( |$)")
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"


class Conversation:
    def __init__(self, passage: Passage, authority: tls.Authority, accepted: socket.socket) -> None:
        self._passage, self._authority = passage, authority
        self._client = Peer(Channel(accepted), h11.SERVER)
        self._origin = ""  # once the client has sent CONNECT, and the proxy answers as its host
        self._server: Peer | None = None
        self._reusable_for: object = None

    async def hold(self) -> None:
        try:
            with suppress(OSError):
                try:
                    while (asked := await self._listen()) and await self._answer(asked):
                        self._client.start_over(self._client.unread)
                except Refused as refusal:
                    self._drop_server()
                    told = refusal if refusal.id else await self._passage.refuse(refusal)
                    await self._client.refuse(told)
        finally:
            self._drop_server()
            self._client.channel.close()

    async def carry_to(self, where: str) -> None:
        """For a client that took the proxy for HOST:PORT. It is judged as if it sent CONNECT."""
        head = h11.Request(method="CONNECT", target=where, headers=[("Host", where)])
        try:
            with suppress(OSError, Refused):  # it speaks no HTTP, so only the log can say why
                asked = read_request(head, "")
                await self._passage.call(asked, partial(self._tunnel, asked, answers=False))
        finally:
            self._drop_server()
            self._client.channel.close()

    async def _listen(self) -> Asked | None:
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                head = await self._client.next()
        except h11.RemoteProtocolError:
            remedy = "For another protocol, the operator can add the rule HOST:PORT."
            raise Refused(
                "request.malformed", "This is not a valid HTTP request.", remedy
            ) from None
        return read_request(head, self._origin) if isinstance(head, h11.Request) else None

    async def _answer(self, asked: Asked) -> bool:
        """Whether another request may follow."""
        if asked.method != "CONNECT":
            await self._passage.call(asked, partial(self._exchange, asked))
            return self._client.http.their_state is h11.DONE
        if await self._passage.tunnels(asked.url):
            await self._passage.call(asked, partial(self._tunnel, asked))
            return False
        await self._stand_in(asked)
        return True

    async def _stand_in(self, asked: Asked) -> None:
        """Answers as the host, to judge each request inside. Nothing has been dialled yet."""
        channel, (host, port) = self._client.channel, endpoint(asked.url.text)
        await self._passage.pay(_HANDSHAKE_BYTES)
        await channel.send(_ESTABLISHED)
        said = self._client.unread
        with suppress(TimeoutError):
            async with asyncio.timeout(_OPENING_SECONDS):
                said = said or await channel.peek()
                if not said:
                    raise ConnectionResetError
        if secured := said.startswith(tls.HANDSHAKE):
            await self._shake_hands(host)
        elif not _METHOD.match(said):
            where = f"{asked.url.parts[1]:.255}:{port}"
            reason = f"What is sent to {where} is not HTTP, and no rule opens a tunnel there."
            raise Refused("grant.network", reason, f'The operator can add the rule "{where}".')
        self._origin = f"{'https' if secured else 'http'}://{asked.url.parts[1]}:{port}"

    async def _shake_hands(self, host: str) -> None:
        try:
            async with asyncio.timeout(_OPENING_SECONDS):
                await self._client.channel.start_tls(self._authority.context(host))
        except ssl.SSLError as error:
            if not isinstance(error, ssl.SSLEOFError):
                reason = f"The client did not take the proxy for {host:.255}: {error.reason}."
                remedy = "It has to ask for that name, and trust the roots in SSL_CERT_FILE."
                await self._passage.refuse(Refused("network.tls", reason, remedy))
            raise

    async def _tunnel(self, asked: Asked, cleared: Cleared, answers: bool = True) -> Reply:
        server = await self._dial(cleared, secure=False)
        if answers:
            await self._client.send(h11.Response(status_code=200, headers=[]))
        await self._join(server, endpoint(asked.url.text)[0])
        return Reply()

    async def _exchange(self, asked: Asked, cleared: Cleared) -> Reply:
        client, pay = self._client, self._passage.pay
        headers, secrets = await self._passage.credentials(cleared.bundle, asked.url)
        request = asked.rewritten(cleared.arguments["url"], headers)
        server, route = self._server, (asked.url.parts[:3], cleared.bundle.version)
        if not (server and self._reusable_for == route and server.channel.quiet()):
            server = await self._dial(cleared, secure=asked.url.parts[0] == "https")
        server.start_over()
        try:
            await server.send(request, pay)
            if client.http.they_are_waiting_for_100_continue:
                await client.send(h11.InformationalResponse(status_code=100, headers=[]))
            with suppress(ConnectionError):  # a server may answer, and hang up, before the end
                await client.pass_body(server, pay)
            answer = self._pass_answer(server, secrets)
            await together(answer, client.hang_up(), until=asyncio.FIRST_COMPLETED)
        except (OSError, h11.ProtocolError):
            raise Refused("server.lost", "The exchange broke off, or was not HTTP.") from None
        if client.http.our_state is h11.SWITCHED_PROTOCOL:
            await self._join(server)
        self._reusable_for = server.http.our_state is h11.DONE and route
        return Reply()

    async def _pass_answer(self, server: Peer, secrets: list[str]) -> None:
        """A redirect is passed back like any answer. To follow it is a new request."""
        client, pay = self._client, self._passage.pay
        while (head := await server.next()).status_code < 200 and head.status_code != 101:
            await pay(sum(len(name + value) for name, value in head.headers) + 32)
        await client.send(passed_back(head, secrets), pay)
        stated = dict(head.headers)
        if b"content-length" in stated and b"transfer-encoding" not in stated:
            await server.pass_sized_body(client, pay, int(stated[b"content-length"]))
        elif head.status_code != 101:
            await server.pass_body(client, pay)

    async def _join(self, server: Peer, host: str = "") -> None:
        """Bytes both ways, until both ends have had their say."""
        client, pay = self._client, self._passage.pay

        async def carry(source: Peer, sink: Peer) -> None:
            said = source.unread
            if host and source is client:
                said = await tls.opening(client.channel, host, said)
            await pay(len(said))
            await sink.channel.send(said)
            await source.channel.pour(sink.channel, pay)
            sink.channel.say_no_more()

        until = asyncio.FIRST_EXCEPTION if host else asyncio.FIRST_COMPLETED
        with suppress(OSError):
            await together(carry(client, server), carry(server, client), until=until)

    async def _dial(self, cleared: Cleared, *, secure: bool) -> Peer:
        self._drop_server()
        host, port = endpoint(cleared.arguments["url"])
        channel = Channel(await self._passage.dialer(cleared.bundle).connect(host, port))
        self._server = Peer(channel, h11.CLIENT)
        if secure:
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    await channel.start_tls(client_tls(), host)
            except OSError as error:
                raise unreachable(host, error) from None
        return self._server

    def _drop_server(self) -> None:
        if self._server:
            self._server.channel.close()
        self._server = self._reusable_for = None
