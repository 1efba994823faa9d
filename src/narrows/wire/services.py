"""One bounded exchange with an HTTP service that the bundle names, sent at most once."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from narrows.contract.bundle import Bundle
from narrows.contract.manifest import Secret
from narrows.contract.refusal import Refused
from narrows.wire.http import read_within
from narrows.wire.secrets import filled, masked
from narrows.wire.upstream import Unsent

if TYPE_CHECKING:
    import aiohttp


class Service(Protocol):
    @property
    def url(self) -> str: ...

    @property
    def headers(self) -> Mapping[str, str | Secret]: ...


class Answer(Struct, frozen=True):
    status: int
    headers: Mapping[str, str]
    body: bytes


class Services:
    def __init__(self, secret: Callable[[str, str], Awaitable[str]]) -> None:
        self.secret = secret  # by tenant and name
        self._sessions: dict[tuple[str, ...], aiohttp.ClientSession] = {}

    async def send(
        self,
        bundle: Bundle,
        service: Service,
        method: str,
        url: str,
        body: bytes | None = None,
        *,
        artifact: str = "",
        limit: int = 2**20,
        seconds: float | None = 10,
        last_check: Callable[[], None] | None = None,
    ) -> Answer:
        """`url` is already encoded. Raises `Unsent` only if the service saw nothing.

        `last_check` runs once it is connected, and before a byte of the request is sent.
        """
        import aiohttp  # slow to import
        from yarl import URL

        from narrows.wire.dialer import CONNECT_SECONDS, unreachable

        target = URL(url, encoded=True)
        own = await self._headers(bundle, service)
        headers = {"Accept": "application/json"} | own
        if body is not None:
            headers.setdefault("Content-Type", "application/json")
        if artifact:
            headers["Authorization"] = f"Bearer {artifact}"
        timeout = aiohttp.ClientTimeout(total=seconds, connect=CONNECT_SECONDS)
        try:
            async with self._session(bundle, service.url).request(
                method,
                target,
                data=body,
                headers=headers,
                timeout=timeout,
                allow_redirects=False,
                trace_request_ctx=last_check,
            ) as reply:
                if (received := await read_within(reply.content.iter_any(), limit)) is None:
                    reason = f"{target.host} answered with over {limit >> 20} MiB."
                    raise Refused("server.too_large", reason)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise unreachable(target.host or "", getattr(error, "os_error", error)) from None
        except (aiohttp.ClientError, TimeoutError) as error:
            reason = f"{target.host} gave no whole answer ({type(error).__name__})."
            raise Refused("server.failed", reason) from None
        return Answer(reply.status, reply.headers, masked(received, service.headers, own))

    async def close(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    async def _headers(self, bundle: Bundle, service: Service) -> dict[str, str]:
        try:
            headers = await filled(service.headers, partial(self.secret, bundle.tenant))
        except Refused as refusal:
            raise Unsent.of(refusal) from None
        for name, value in headers.items():
            if not value.isprintable():
                raise Unsent("config.header", f"The header {name} holds a control character.")
        return {name.title(): value for name, value in headers.items()}

    def _session(self, bundle: Bundle, url: str) -> "aiohttp.ClientSession":
        import aiohttp

        from narrows.wire.dialer import Dialer

        private = bundle.network.private
        if (key := (url, *private)) not in self._sessions:
            (trace := aiohttp.TraceConfig()).on_request_headers_sent.append(_before_sending)
            self._sessions[key] = Dialer(url, private=private).session(trace_configs=[trace])
        return self._sessions[key]


async def _before_sending(session: object, context: SimpleNamespace, sent: object) -> None:
    """Despite the signal's name, aiohttp awaits this first and writes the headers after it."""
    if context.trace_request_ctx:
        context.trace_request_ctx()
