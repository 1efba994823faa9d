"""Finds and asks the authorization server of a hosted MCP server (RFC 9728, RFC 8414)."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self, TypeVar

import msgspec
from msgspec import Struct
from yarl import URL

from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused
from narrows.wire.dialer import Dialer
from narrows.wire.secure import is_secure

T = TypeVar("T")

_MAX_ANSWER = 2**20


class Resource(Struct, frozen=True):
    resource: str
    authorization_servers: list[str]
    scopes_supported: list[str] | None = None


class Authorizer(Struct, frozen=True):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    registration_endpoint: str | None = None
    code_challenge_methods_supported: list[str] | None = None
    token_endpoint_auth_methods_supported: list[str] | None = None
    authorization_response_iss_parameter_supported: bool | None = None


class Reacher:
    """I0: the server names these addresses, so the dialer judges each. Use `async with`."""

    def __init__(self, url: str, private: Iterable[str]) -> None:
        self._url, self._http = url, Dialer(url, private=private).session()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *failure: object) -> None:
        await self._http.close()

    async def discover(self) -> tuple[Resource, Authorizer, str]:
        """With the scope that the server asks for."""
        url = URL(self._url)
        _, challenge, _ = await self._send("POST", self._url, json={})
        stated = dict(re.findall(r'(resource_metadata|scope)="([^"]*)"', challenge))
        known = [_well_known(each, "oauth-protected-resource") for each in (url, url.origin())]
        places = [stated.get("resource_metadata"), *known]
        resource = await self._first(places, Resource, "does not say where to sign in")
        named, issuers = secure(resource.resource), resource.authorization_servers
        # Or a server could have a token issued that is good at another.
        inside = f"{url.path.rstrip('/')}/".startswith(f"{named.path.rstrip('/')}/")
        if named.origin() != url.origin() or not inside or not issuers:
            raise Refused("login.resource", f"{url.host} describes another server than itself.")
        issuer = secure(issuers[0])
        places = [
            _well_known(issuer, "oauth-authorization-server"),
            _well_known(issuer, "openid-configuration"),
            issuer / ".well-known/openid-configuration",
        ]
        authorizer = await self._first(places, Authorizer, "names an issuer with no metadata")
        if authorizer.issuer.rstrip("/") != issuers[0].rstrip("/"):
            raise Refused("login.issuer", f"{issuer.host} describes another issuer than itself.")
        if "S256" not in (authorizer.code_challenge_methods_supported or ()):
            raise Refused("login.issuer", f"{issuer.host} does not offer PKCE with S256.")
        return resource, authorizer, stated.get("scope", " ".join(resource.scopes_supported or ()))

    async def post(
        self,
        url: str,
        shape: type[T],
        *,
        form: dict[str, str] | None = None,
        json: Object | None = None,
        basic: tuple[str, str] | None = None,
    ) -> T:
        from aiohttp import encode_basic_auth

        headers = {"Authorization": encode_basic_auth(*basic)} if basic else {}
        status, _, body = await self._send("POST", url, data=form, json=json, headers=headers)
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(body, type=shape, strict=False)
        # Its own words could repeat a token, so only the code is kept.
        code = re.search(rb'"error"\s*:\s*"([a-z_]{1,30})"', body)
        said = code[1].decode() if code else f"HTTP {status}"
        raise Refused("login.refused", f"{URL(url).host} answered {said}.")

    async def _first(self, places: list[Any], shape: type[T], fault: str) -> T:
        for place in dict.fromkeys(map(str, filter(None, places))):
            status, _, body = await self._send("GET", place)
            if status == 200:
                with suppress(msgspec.DecodeError):
                    return msgspec.json.decode(body, type=shape)
        remedy = "If it takes an API key, put that in its `headers`."
        raise Refused("login.unsupported", f"{URL(self._url).host} {fault}.", remedy)

    async def _send(self, method: str, url: str, **options: Any) -> tuple[int, str, bytes]:
        import aiohttp  # slow to import

        target, body = secure(url), bytearray()
        headers = {"Accept": "application/json", **options.pop("headers", {})}
        timeout = aiohttp.ClientTimeout(total=30)
        try:
            async with self._http.request(
                method, target, headers=headers, timeout=timeout, **options
            ) as response:
                while len(body) <= _MAX_ANSWER and (chunk := await response.content.readany()):
                    body += chunk
        except (aiohttp.ClientError, TimeoutError):
            raise Refused("network.unreachable", f"{target.host} gave no answer.") from None
        return response.status, response.headers.get("WWW-Authenticate", ""), bytes(body)


def secure(url: str) -> URL:
    if not is_secure(url):
        raise Refused("login.insecure", f"{url!r:.200} is not an HTTPS URL.")
    return URL(url)


def _well_known(url: URL, name: str) -> URL:
    return url.with_path(f"/.well-known/{name}{url.raw_path.rstrip('/')}", encoded=True)
