"""JWTs that others have signed. A token chooses neither a kind of algorithm nor a key."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import TypeVar

import msgspec
from joserfc import jwk, jws
from joserfc.errors import JoseError
from msgspec import Struct

from narrows.contract.canonical import Object, parse
from narrows.contract.refusal import Refused

T = TypeVar("T")

# Public-key algorithms alone: under `none` or an HMAC, anyone could sign.
ALGORITHMS = ["ES256", "ES384", "ES512", "PS256", "PS384", "PS512", "RS256", "RS384", "RS512"]
LEEWAY = 30  # seconds by which another's clock may run ahead

_FAULTS = (JoseError, Refused, RecursionError, KeyError, TypeError, ValueError)
_MEMBERS = {"EC": ("kty", "crv", "x", "y"), "RSA": ("kty", "n", "e")}
_REGISTRY = jws.JWSRegistry(algorithms=ALGORITHMS, strict_check_header=False)
_REGISTRY.max_header_length = 8192


class Claims(Struct, frozen=True):
    sub: str
    aud: str | list[str]
    exp: float
    nbf: float = 0

    @property
    def audiences(self) -> list[str]:
        return [self.aud] if isinstance(self.aud, str) else self.aud


class Unverified:
    """`header` and `claims` may only choose which trusted keys to try."""

    def __init__(self, raw: str, code: str, noun: str) -> None:
        self._code, self._noun = code, noun
        try:
            self._signed = jws.extract_compact(raw.encode(), registry=_REGISTRY)
            self.header = msgspec.convert(self._signed.protected, dict[str, object])
            self.claims: Object = msgspec.convert(parse(self._signed.payload), dict)
        except _FAULTS:
            raise self.refusal("is not a signed JWT") from None

    def candidates(self, keys: Iterable[Object]) -> list[Object]:
        """Of those that an issuer publishes. A trust bundle also holds keys for X.509."""
        return [
            key
            for key in keys
            if key.get("use", "sig") in ("sig", "jwt-svid")
            and key.get("alg") in (None, self.header.get("alg"))
            and ("kid" not in key or self.header.get("kid") in (None, key["kid"]))
        ]

    def accept(self, keys: list[Object], to: Collection[str], now: float) -> tuple[Claims, str]:
        """As `verify`, for a token that must be current, and meant for one of `to`."""
        claims, key = self.verify(keys, Claims)
        if not any(audience in to for audience in claims.audiences):
            raise self.refusal("is for another audience", f"Get one for {' or '.join(sorted(to))}.")
        if not claims.nbf - LEEWAY <= now < claims.exp:
            raise self.refusal("has expired, or is not yet good", "Get a new one.")
        return claims, key

    def verify(self, keys: Iterable[object], shape: type[T]) -> tuple[T, str]:
        """The claims, and the thumbprint of the key that signed them."""
        for each in keys:
            with suppress(*_FAULTS):
                key = public_key(each)
                if jws.validate_compact(self._signed, key, registry=_REGISTRY):
                    break
        else:
            raise self.refusal("is not signed by a trusted key")
        try:
            return msgspec.convert(self.claims, shape), key.thumbprint()
        except msgspec.ValidationError as error:
            raise self.refusal(f"lacks a claim, or has a wrong one: {error}") from None

    def refusal(self, fault: str, remedy: str = "") -> Refused:
        return Refused(self._code, f"The {self._noun} {fault}.", remedy)


def public_key(stated: object) -> jwk.Key:
    """Raises ValueError."""
    try:
        members = msgspec.convert(stated, dict)
        key = jwk.import_key({name: members[name] for name in _MEMBERS[members["kty"]]})
    except _FAULTS:
        raise ValueError("is not the JWK of an EC or RSA key") from None
    if "d" in members:
        raise ValueError("holds a private key")
    if isinstance(key, jwk.RSAKey) and key.public_key.key_size < 2048:
        raise ValueError("is an RSA key of under 2048 bits")
    return key
