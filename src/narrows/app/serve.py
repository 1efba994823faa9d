"""One project, served over HTTP on a listener of its own, for as long as `serving` is entered."""

import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from ada_url import URL
from msgspec import Struct
from starlette.routing import BaseRoute

from narrows.adapters.oauth.gate import Gate
from narrows.app.approvals import public_urls
from narrows.app.kernel import Kernel
from narrows.app.web import Web, loopback
from narrows.contract.refusal import Refused
from narrows.wire.secure import is_loopback, is_secure

_DRAIN_SECONDS = 10  # for requests that are under way when it stops


class Listening(Struct, frozen=True, kw_only=True):
    host: str = "localhost"
    port: int = 0
    url: str = ""  # the public origin
    certificate: str = ""
    key: str = ""
    proxied: bool = False  # a proxy in front ends TLS
    workload_socket: str = ""


@dataclass(frozen=True)
class Served:
    kernel: Kernel
    tenant: str
    listening: Listening
    web: Web  # `web.url` is known once the routes are mounted and it listens
    gate: Gate
    closing: AsyncExitStack  # closed once the listener has drained


Part = Callable[[Served], Sequence[BaseRoute]]


def _every_part() -> list[Part]:
    """Routes are tried in order, and every call takes one of the gateways'."""
    from narrows.app import gateways, identity, resource_api, telemetry  # they import `Served`
    from narrows.app.doctor import rounds

    return [gateways.routes, identity.routes, resource_api.routes, telemetry.routes, rounds.routes]


@asynccontextmanager
async def serving(
    kernel: Kernel, tenant: str, listening: Listening, parts: Sequence[Part] | None = None
) -> AsyncIterator[Served]:
    await kernel.bundles.current(tenant)
    urls = kernel.part(public_urls)
    if tenant in urls:
        raise Refused("serve.twice", f"This project is already served at {urls[tenant]}.")
    async with AsyncExitStack() as closing:
        web = Web(kernel)
        gate = Gate(tenant, web, kernel.point.broker.identify)
        served = Served(kernel, tenant, listening, web, gate, closing)
        for part in parts or _every_part():
            web.mount(*part(served))
        urls[tenant] = await listen(web, listening)
        try:
            yield served
        finally:
            urls.pop(tenant, None)
            await web.stop(_DRAIN_SECONDS)


async def listen(web: Web, listening: Listening) -> str:
    """I0: no credential crosses a network in the clear."""
    public, tls = _origin(listening.url), _tls(listening)
    if listening.proxied and not public.startswith("https:"):
        reason = "Behind a proxy, narrows must know its public address."
        raise Refused("serve.url", reason, "Add --url https://HOST.")
    if tls and public.startswith("http:"):
        raise Refused("serve.url", "With a certificate, --url must start with https.")
    if not is_loopback(listening.host):
        if not tls and not listening.proxied:
            raise Refused(
                "serve.plaintext",
                f"{listening.host} can be reached from other machines, and there is no TLS.",
                "Add --tls-cert and --tls-key, or --behind-proxy if a proxy ends TLS.",
            )
        if not public:
            reason = "Beyond loopback, narrows must know its public address."
            raise Refused("serve.url", reason, "Add --url https://HOST:PORT.")
    sockets = bind(listening.host, listening.port)
    try:
        return await web.start(sockets, public, **tls)
    except OSError as error:
        for each in sockets:
            each.close()
        reason = f"The certificate and key cannot be used: {error.strerror or error}."
        raise Refused("serve.tls", reason, "Give PEM files, with no passphrase.") from None


def _tls(listening: Listening) -> dict[str, Any]:
    if bool(listening.certificate) != bool(listening.key):
        raise Refused("serve.tls", "--tls-cert and --tls-key go together.")
    files = {"ssl_certfile": listening.certificate, "ssl_keyfile": listening.key}
    return files | {"ssl_keyfile_password": "-"} if listening.key else {}  # never prompt for one


def _origin(url: str) -> str:
    if not url:
        return ""
    if is_secure(url) and (parsed := URL(url)).href == f"{parsed.origin}/":
        return str(parsed.origin)
    reason = f"{url!r:.200} is not an HTTPS origin."
    raise Refused("serve.url", reason, "Write one like https://narrows.example.com, with no path.")


def bind(host: str, port: int) -> list[socket.socket]:
    try:
        if host in ("localhost", "127.0.0.1", "::1"):
            return loopback(port)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return [socket.create_server((host, port), family=family)]
    except OSError as error:
        reason = f"narrows cannot listen on {host}:{port}: {error.strerror}."
        raise Refused("serve.listen", reason, "Choose another with --listen.") from None
