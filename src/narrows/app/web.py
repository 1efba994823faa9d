"""An HTTP listener. Whoever mounts a route on it authenticates that route.

web = kernel.part(Web)  # the kernel's own; `narrows serve` has another
web.mount(Route("/lease", lease))
url = await web.start()
"""

import asyncio
import errno
import logging
import socket
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.routing import BaseRoute, Router
from starlette.types import Receive, Scope, Send

from narrows.app.kernel import Kernel
from narrows.contract.refusal import Refused
from narrows.wire.files import write_durably

logger = logging.getLogger(__name__)

_LINGER_SECONDS = 60  # a request keeps an idle kernel alive for this long


class Web:
    def __init__(self, kernel: Kernel, *, any_host: bool = False) -> None:
        self._any_host = any_host
        self._kernel, self._router = kernel, Router(redirect_slashes=False)
        self._starting, self._asked = asyncio.Lock(), -float("inf")
        self._server: uvicorn.Server | None = None
        self.url = ""  # the public origin, once it listens
        self.port = 0
        self.hosts: set[str] = set()  # the `Host` headers that it answers

    def mount(self, *routes: BaseRoute) -> None:
        """Before or after `start`."""
        self._router.routes.extend(routes)

    async def start(
        self, sockets: list[socket.socket] | None = None, public_url: str = "", **options: Any
    ) -> str:
        """Listens, unless it already does, and returns the public URL.

        By default that is on `localhost`, at this home's port. `options` are uvicorn's, as for TLS.
        """
        async with self._starting:
            if self.url and sockets:
                raise Refused("web.listening", f"The kernel already listens at {self.url}.")
            if not self.url:
                await self._listen(sockets or self._at_home(), public_url, options)
        return self.url

    async def stop(self, seconds: int = 1) -> None:
        """Takes no more requests, and gives those under way this long."""
        server, self._server = self._server, None
        if server:
            self._kernel.busy.remove(self._in_use)
            self._ticking.cancel()
            server.config.timeout_graceful_shutdown = seconds
            await server.shutdown()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A page that points its own name at this address must not be answered.
        if not self._any_host and Headers(scope=scope).get("host", "").lower() not in self.hosts:
            await PlainTextResponse(f"Use {self.url}.", 421)(scope, receive, send)
            return
        self._asked = self._kernel.clock.steady()
        await self._router(scope, receive, send)

    async def _listen(
        self, sockets: list[socket.socket], public_url: str, options: dict[str, Any]
    ) -> None:
        address, port = sockets[0].getsockname()[:2]
        self.port = port
        name = "localhost" if address == "127.0.0.1" else address
        config = uvicorn.Config(
            self,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            **options,
        )
        config.load()
        # Not `serve`, which would take over the kernel's signals.
        server = uvicorn.Server(config)
        server.lifespan = config.lifespan_class(config)
        await server.startup(sockets)
        self._server, self._ticking = server, asyncio.create_task(server.main_loop())
        self._kernel.closing.push_async_callback(self.stop)
        self._kernel.busy.append(self._in_use)

        # Passkeys work on the name `localhost`, and on no address.
        self.url = public_url.rstrip("/") or f"{'https' if config.ssl else 'http'}://{name}:{port}"
        self.hosts.add(urlsplit(self.url).netloc.lower())
        if not public_url:
            self.hosts |= {f"127.0.0.1:{port}", f"[::1]:{port}"}

    def _at_home(self) -> list[socket.socket]:
        file = self._kernel.home / "web.port"
        try:
            return loopback(int(file.read_text()))
        except (FileNotFoundError, ValueError):
            sockets = loopback(0)
            with suppress(OSError):  # on a full disk, the console and its kill switch still open
                write_durably(file, str(sockets[0].getsockname()[1]).encode())
            return sockets
        except OSError as error:
            logger.warning("the port in %s is not free, so another is used: %s", file, error)
            return loopback(0)

    async def _in_use(self) -> bool:
        return self._kernel.clock.steady() - self._asked < _LINGER_SECONDS


def loopback(port: int) -> list[socket.socket]:
    """Both addresses of `localhost`, so that no other program can answer for the name."""
    first = socket.create_server(("127.0.0.1", port))
    try:
        return [
            first,
            socket.create_server(("::1", first.getsockname()[1]), family=socket.AF_INET6),
        ]
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            return [first]  # this machine has no IPv6
        first.close()
        if port:
            raise
        return loopback(0)
