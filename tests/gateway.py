"""The kernel's gateways on loopback, and web applications for them to reach."""

import asyncio
import socket
from contextlib import asynccontextmanager

import aiohttp
import uvicorn

from narrows.app import gateways
from narrows.app.operations.apply import apply_file
from narrows.app.serve import Listening, serving
from narrows.client import Client
from tests.world import TENANT


class Gateways:
    def __init__(self, world, url, client, http):
        self.world, self.url, self.client, self.http = world, url, client, http

    async def adopt(self, task, **terms):
        return await self.client.adopt(await self.world.broker.credentials.issue(task, **terms))

    async def task(self, grant="default", **options):
        return await self.adopt(await self.world.task(grant, **options))

    async def post(self, path, credential, body, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= {"Authorization": f"Bearer {credential}"} if credential else {}
        sent = {"data" if isinstance(body, bytes) else "json": body}
        async with self.http.post(self.url + path, headers=headers, **sent) as response:
            await response.read()
            return response


@asynccontextmanager
async def served(world, routes=gateways.routes):
    """MCP servers stay the ones that the kernel had."""
    upstream = world.point.upstreams["mcp"]
    async with serving(world.kernel, TENANT, Listening(), [routes]) as site:
        world.point.upstreams["mcp"] = upstream
        async with Client({"NARROWS_URL": site.web.url}) as client, aiohttp.ClientSession() as http:
            yield Gateways(world, site.web.url, client, http)


async def apply_for_real(world, config):
    """It asks the servers what they offer."""
    (file := world.folder / "narrows.toml").write_text(config)
    return await apply_file(world.kernel, file, TENANT)


@asynccontextmanager
async def hosted(make):
    """Serves the ASGI application `make(url)`, and yields that URL."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(make(url), log_config=None, ws="none", timeout_graceful_shutdown=0)
        config.load()
        server = uvicorn.Server(config)
        server.lifespan = config.lifespan_class(config)
        await server.startup([listener])
        try:
            yield url
        finally:
            await asyncio.wait_for(server.shutdown(), 30)
