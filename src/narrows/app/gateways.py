"""The routes by which a task reaches the kernel over HTTP."""

import asyncio
from functools import partial

from starlette.requests import HTTPConnection
from starlette.routing import BaseRoute, Mount, Route
from starlette.types import Receive, Scope, Send

from narrows.adapters.a2a.front import Front
from narrows.adapters.api import authzen
from narrows.adapters.api.tasks import TaskApi
from narrows.adapters.mcp.streamable import Streamable
from narrows.adapters.model.proxy import ModelProxy
from narrows.adapters.oauth.gate import Gate
from narrows.app.kernel import Kernel
from narrows.app.serve import Listening, Served, listen
from narrows.app.upstreams import mcp, model
from narrows.app.web import Web


def routes(served: Served) -> list[BaseRoute]:
    kernel, point, gate = served.kernel, served.kernel.point, served.gate
    streamable = Streamable(point, kernel.part(mcp.gateway), gate)
    served.closing.callback(streamable.close)
    return [
        Route("/mcp", streamable),
        *TaskApi(point, gate, kernel.steward, kernel.clock).routes(),
        Mount("/model", partial(_model, served)),
        *Front(point, gate).routes(),
        *authzen.routes(gate, kernel.steward),
    ]


class LocalGateways:
    """For `kernel.part`: these routes alone, on loopback, for a program on this machine."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._starting = kernel, asyncio.Lock()
        self._urls: dict[str, str] = {}

    async def url(self, tenant: str) -> str:
        kernel = self._kernel
        await kernel.bundles.current(tenant)
        async with self._starting:
            if tenant not in self._urls:
                web = Web(kernel)
                gate = Gate(tenant, web, kernel.broker.identify)
                web.mount(*routes(Served(kernel, tenant, Listening(), web, gate, kernel.closing)))
                self._urls[tenant] = await listen(web, Listening())
        return self._urls[tenant]


async def _model(served: Served, scope: Scope, receive: Receive, send: Send) -> None:
    """One URL serves both kinds of SDK: one adds /v1 to it, and the other expects it there."""
    path = "/v1" + scope["path"].removeprefix("/model").removeprefix("/v1")
    proxy = ModelProxy(
        served.kernel.part(model.start), lambda _: served.gate.task(HTTPConnection(scope), "model")
    )
    await proxy({**scope, "path": path, "root_path": ""}, receive, send)
