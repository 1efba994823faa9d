"""Tokens of the issuers that the bundle trusts, checked against the keys that they publish."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from narrows.broker.identity.jose import Claims, Unverified
from narrows.contract.bundle import Bundle, Records
from narrows.contract.canonical import Object
from narrows.contract.identity import Issuer
from narrows.contract.refusal import Refused
from narrows.wire.clock import Clock
from narrows.wire.secure import is_secure
from narrows.wire.services import Services

T = TypeVar("T")

_RETRY_SECONDS = 5  # so that strangers' tokens cannot make narrows flood an issuer


class Metadata(Struct, frozen=True):
    issuer: str
    jwks_uri: str
    authorization_endpoint: str = ""
    token_endpoint: str = ""


class _Keys(Struct, frozen=True):
    keys: tuple[Object, ...]


class Issuers:
    def __init__(self, services: Services, clock: Clock) -> None:
        self._services, self._clock = services, clock
        self._fetched: dict[tuple[str, str], tuple[float, Any]] = {}
        self._fetching: dict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def verify(
        self, bundle: Bundle, token: Unverified, name: str, issuer: Issuer, to: Collection[str]
    ) -> Claims:
        """`name` is where to discover the keys, if `issuer` does not say. `to` are audiences."""
        keys = issuer.keys
        if not keys:
            url = issuer.url or (await self.discover(bundle, name)).jwks_uri
            named = issuer.url or name
            keys = (await self._get(bundle, named, url, _Keys, bundle.timing.lease)).keys
            if not token.candidates(keys):  # the issuer may have a new key
                keys = (await self._get(bundle, named, url, _Keys, _RETRY_SECONDS)).keys
        return token.accept(token.candidates(keys), to, self._clock.now())[0]

    async def discover(self, bundle: Bundle, issuer: str) -> Metadata:
        url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        found = await self._get(bundle, issuer, url, Metadata, bundle.timing.token)
        if found.issuer != issuer:
            reason = f"{issuer} calls itself {found.issuer:.200}."
            raise Refused("issuer.failed", reason, "The operator can correct `issuer`.")
        stated = found.jwks_uri, found.authorization_endpoint, found.token_endpoint
        if not all(map(is_secure, filter(None, stated))):
            raise Refused("issuer.failed", f"{issuer} names an endpoint that is not HTTPS.")
        return found

    async def ask(
        self,
        bundle: Bundle,
        named: str,
        url: str,
        shape: type[T],
        form: bytes | None = None,
        **headers: str,
    ) -> T:
        """`named` is the address that the operator wrote; the dialer judges any other."""
        if form:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        service = Records(url=named, headers={**headers})
        answer = await self._services.send(bundle, service, "POST" if form else "GET", url, form)
        if answer.status != 200:
            raise Refused("issuer.failed", f"{url} answered with status {answer.status}.")
        try:
            return msgspec.json.decode(answer.body, type=shape)
        except msgspec.DecodeError as error:
            raise Refused("issuer.failed", f"{url} gave a wrong answer: {error}.") from None

    async def _get(self, bundle: Bundle, named: str, url: str, shape: type[T], age: float) -> T:
        """I5: a key that its issuer withdraws is trusted no longer than a lease."""
        async with self._fetching[key := (bundle.tenant, url)]:
            at, found = self._fetched.get(key, (-float("inf"), None))
            if self._clock.steady() - at > (_RETRY_SECONDS if isinstance(found, Refused) else age):
                try:
                    found = await self.ask(bundle, named, url, shape)
                except Refused as refusal:
                    found = refusal
                self._fetched[key] = self._clock.steady(), found
        if isinstance(found, Refused):
            raise Refused("issuer.failed", found.reason, found.remedy)
        return found  # type: ignore[no-any-return]
