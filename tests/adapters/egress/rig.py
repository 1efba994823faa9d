"""The proxies of one sandbox on the real kernel, and loopback sites to reach through them."""

import asyncio
import socket
import ssl
from contextlib import AsyncExitStack

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from narrows.adapters.egress.tls import Authority
from narrows.app.exits import Exits
from narrows.audit import reader
from narrows.config import builtin, model, network
from narrows.contract.bundle import Bundle, Sandbox
from narrows.contract.grant import Budget, Grant
from narrows.wire.dialer import client_tls
from tests.world import TENANT

WORLD_CA = Authority("the world")


class Rig:
    def __init__(self, world, closing):
        self.world, self.closing = world, closing

    async def publish(self, *rules, net=None, provider=None, permits=None, budget=None, **parts):
        table = provider and msgspec.convert(provider, model.Table)
        servers, tools = builtin.parts(table)
        bundle = Bundle(
            tenant=TENANT,
            servers=servers | parts.pop("servers", {}),
            tools=tools | parts.pop("tools", {}),
            grants={"default": Grant(permits=permits or {}, budget=budget or Budget(), depth=1)},
            sandboxes={"default": Sandbox(network=rules)},
            **parts,
        )
        self.bundle = builtin.complete(bundle, msgspec.convert(net or {}, network.Table), table)
        await self.world.kernel.publish(self.bundle)

    async def start(self, *rules, server=None, **config):
        await self.publish(*rules, **config)
        await self.open(await self.world.task(), server)

    async def open(self, task, server=None):
        self.task, self.exits = task, Exits(self.world.kernel, self.bundle, task, server)
        self.closing.push_async_callback(self.exits.close)
        listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
        self.port, model_port = (each.getsockname()[1] for each in listeners)
        self.model_url = f"http://127.0.0.1:{model_port}"
        self.roots = self.world.folder / "roots.pem"
        self.roots.write_text(self.exits.authority + WORLD_CA.pem)
        await self.exits.serve(*listeners)

    async def site(self, answer=None, *, tls=None):
        """`tls` is the name in its certificate. `seen` is what reached it."""

        async def handle(request):
            body = await request.content.read()
            site.seen.append((request.method, request.raw_path, request.headers, body))
            return await answer(request, body) if answer else web.Response(text="hello")

        site = RawTestServer(handle, access_log=None)
        await site.start_server(ssl=tls and WORLD_CA.context(tls))
        self.closing.push_async_callback(site.close)
        site.seen, site.at = [], f"{tls or '127.0.0.1'}:{site.port}"
        site.base = f"{'https' if tls else 'http'}://{site.at}"
        return site

    async def curl(self, *words):
        """Its exit status, and all that it wrote."""
        curl = await asyncio.create_subprocess_exec(
            *("curl", "-qsS", "--max-time", "60", "--proxy", f"http://127.0.0.1:{self.port}"),
            *("--noproxy", "", "--cacert", self.roots, *words),
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        said, _ = await curl.communicate()
        return curl.returncode, said.decode(errors="replace")

    async def send(self, text):
        """The two streams of a new connection to the proxy, once `text` has been written."""
        streams = await asyncio.open_connection("127.0.0.1", self.port)
        self.closing.callback(streams[1].transport.abort)
        streams[1].write(text.encode("latin-1"))
        return streams

    async def connect(self, target, *, tls=None):
        incoming, outgoing = await self.send(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n")
        assert b" 200" in await incoming.readuntil(b"\r\n\r\n")
        if tls:
            context = ssl.create_default_context(cafile=self.roots)
            context.verify_flags |= ssl.VERIFY_X509_STRICT
            await outgoing.start_tls(context, server_hostname=tls)
        return incoming, outgoing

    async def used(self, meter):
        query = "SELECT used FROM meters WHERE task = $1 AND meter = $2"
        return (await self.world.kernel.store.one(query, self.task.id, meter) or [0])[0]

    async def logged(self):
        await self.world.kernel.log.flush()
        return (await reader.search(self.world.kernel.store, TENANT, limit=500)).records


@pytest.fixture
async def rig(world, tmp_path, monkeypatch):
    (tmp_path / "world.pem").write_text(WORLD_CA.pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "world.pem"))
    client_tls.cache_clear()
    async with AsyncExitStack() as closing:
        yield Rig(world, closing)
    client_tls.cache_clear()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
