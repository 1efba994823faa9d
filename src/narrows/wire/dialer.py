"""I0: the one way out. It resolves a name once, classifies each address, and dials that address."""

import asyncio
import socket
import ssl
from collections.abc import Iterable
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import TYPE_CHECKING, Any, Literal

from narrows.contract.kinds import Place, read
from narrows.contract.refusal import Refused
from narrows.wire.upstream import Unsent

if TYPE_CHECKING:
    import aiohttp

AddressClass = Literal["public", "loopback", "private", "link-local", "reserved"]

CONNECT_SECONDS = 30

# The first row that holds an address gives its class. `ipaddress.is_global` differs by release.
_CLASSES: dict[AddressClass, str] = {
    "loopback": "127.0.0.0/8 ::1/128",
    "link-local": "169.254.0.0/16 fe80::/10",
    "private": "10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.168.0.0/16 fc00::/7",
    "reserved": "0.0.0.0/8 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 198.18.0.0/15 198.51.100.0/24"
    " 203.0.113.0/24 224.0.0.0/3 168.63.129.16/32 2001::/23 2001:db8::/32 3fff::/20",
    "public": "0.0.0.0/0 2000::/3",
}
_RANGES = [(ip_network(each), name) for name, row in _CLASSES.items() for each in row.split()]
# IPv6 ranges whose last 32 bits are the IPv4 address that is reached: mapped, translated, NAT64.
_CARRIERS = [ip_network(each) for each in ("::ffff:0:0/96", "::ffff:0:0:0/96", "64:ff9b::/96")]


def reached(address: str) -> IPv4Address | IPv6Address:
    """Where packets for this address end up."""
    parsed = ip_address(address)
    if isinstance(parsed, IPv4Address):
        return parsed
    if any(parsed in carrier for carrier in _CARRIERS):
        return IPv4Address(parsed.packed[-4:])
    return parsed.sixtofour or parsed


def classify(address: str) -> AddressClass:
    found = reached(address)
    return next((name for network, name in _RANGES if found in network), "reserved")


def endpoint(url: str) -> tuple[str, int]:
    scheme, host, port = read("url", url, Place()).parts[:3]
    return host.strip("[]"), int(port or (443 if scheme == "https" else 80))


@cache
def client_tls() -> ssl.SSLContext:
    """Trusts this machine's roots, or those in SSL_CERT_FILE."""
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    return context


class Dialer:
    """Reaches public addresses, and those that the operator named.

    One of `urls` whose host is an address or `localhost` names that host and port. Any other
    name opens nothing, since whoever answers for it in DNS could point it anywhere: it needs one
    of the `private` ranges. Pass only what the operator wrote, never what a task asked for.
    """

    def __init__(self, *urls: str, private: Iterable[str] = ()) -> None:
        self._named = {endpoint(url) for url in urls}
        self._private = [ip_network(each) for each in private]
        self._last_numeric = ("", 0)

    def admits(self, host: str, port: int, address: str) -> bool:
        found, kind = reached(address), classify(address)
        itself = kind == "loopback" if host == "localhost" else host == address
        return (
            kind == "public"
            or (itself and (host, port) in self._named)
            or any(found in network for network in self._private)
        )

    async def resolve(self, host: str, port: int) -> list[str]:
        """The addresses to dial. One that is not admitted refuses them all."""
        try:
            addresses = [str(ip_address(host))]
        except ValueError:
            addresses = await _look_up(host, port)
        for address in addresses:
            if not self.admits(host, port, address):
                raise Unsent(
                    "network.private",
                    f"{host:.255}:{port} is at a {classify(address)} address, {address}.",
                    "If that is meant, the operator can add it to `private` under [network].",
                )
        return addresses

    async def connect(self, host: str, port: int) -> socket.socket:
        """A connected, non-blocking socket."""
        from aiohappyeyeballs import start_connection

        found: list[Any] = [
            (_family(address), socket.SOCK_STREAM, 0, "", (address, port))
            for address in await self.resolve(host, port)
        ]
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                return await start_connection(found, happy_eyeballs_delay=0.25)
        except OSError as error:
            raise unreachable(host, error) from None

    def session(self, **options: Any) -> "aiohttp.ClientSession":
        """With no cookies, no proxy and no retries. A redirect is refused. The caller closes it."""
        import aiohttp  # slow to import
        from aiohttp.abc import AbstractResolver

        dialer = self

        class Resolver(AbstractResolver):
            async def resolve(self, host: str, port: int = 0, family: Any = 0) -> list[Any]:
                fixed = {"hostname": host, "port": port, "proto": 0, "flags": socket.AI_NUMERICHOST}
                addresses = await dialer.resolve(host, port)
                return [{**fixed, "host": each, "family": _family(each)} for each in addresses]

            async def close(self) -> None:
                pass

        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(resolver=Resolver(), ssl=client_tls(), limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=(self._guard,),
            trust_env=False,
            **options,
        )
        session._retry_connection = False  # or it sends a PUT or a DELETE again after a hang-up
        return session

    async def _guard(
        self, request: "aiohttp.ClientRequest", send: "aiohttp.ClientHandlerType"
    ) -> "aiohttp.ClientResponse":
        host, port = request.url.raw_host or "", request.url.port or 0
        numeric = ":" in host or host.replace(".", "").isdigit()  # aiohttp asks no resolver then
        if numeric and (host, port) != self._last_numeric:
            await self.resolve(host, port)
            self._last_numeric = host, port
        response = await send(request)
        if response.status in (301, 302, 303, 307, 308):
            response.close()
            reason = f"{host} answered with a redirect, and narrows follows none."
            raise Refused("network.redirect", reason, "Name the final URL in the config.")
        return response


def unreachable(host: str, error: BaseException) -> Unsent:
    cause = getattr(error, "verify_message", "") or getattr(error, "strerror", "") or "no answer"
    return Unsent("network.unreachable", f"{host:.255} cannot be reached: {cause.rstrip('.')}.")


async def _look_up(host: str, port: int) -> list[str]:
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise unreachable(host, error) from None
    return list(dict.fromkeys(str(each[4][0]) for each in found))


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET
