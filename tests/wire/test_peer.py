import asyncio
import ssl
from hashlib import sha256

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from narrows.adapters.egress.tls import Authority
from narrows.wire.clock import Clock
from narrows.wire.peer import Membership, Peer
from narrows.wire.roles import Unreachable


async def test_calls_share_a_connection_but_never_under_another_pin():
    senders = []

    async def answer(request):
        senders.append(request.transport.get_extra_info("peername"))
        return web.Response()

    server = RawTestServer(answer)
    await server.start_server(ssl=Authority("test").context("127.0.0.1"))
    peer = Peer("broker", [f"https://127.0.0.1:{server.port}"], Clock())
    try:
        shown = await asyncio.to_thread(ssl.get_server_certificate, ("127.0.0.1", server.port))
        peer.membership = Membership(sha256(ssl.PEM_cert_to_DER_cert(shown)).hexdigest(), "", "")
        for _ in range(3):
            await peer.send("broker/keys", b"{}")

        peer.membership = Membership("0" * 64, "", "")
        with pytest.raises(Unreachable):
            await peer.send("broker/keys", b"{}")
        assert senders == senders[:1] * 3
    finally:
        await peer.close()
        await server.close()
