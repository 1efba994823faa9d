"""Every signed thing is a compact JWS under ES256, whose `typ` says what it may be taken for."""

from collections.abc import Mapping
from typing import Literal, Protocol, TypeAlias, TypeVar

import msgspec
from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import ECKey

from narrows.contract.canonical import MAX_BYTES, Object
from narrows.contract.refusal import Refused

T = TypeVar("T")
KeySet: TypeAlias = Mapping[str, ECKey]  # public keys, by id
Purpose = Literal[
    "narrows-keys+jws",
    "narrows-bundle+jws",
    "narrows-sealed-bundle+jws",
    "narrows-lease+jws",
    "narrows-checkpoint+jws",
    "narrows-cut+jws",
    "narrows-export+jws",
    "narrows-attestation+jws",
    "at+jwt",
    "JWT",  # a JWT-SVID
]
Line = Literal["root", "bundle", "broker", "svid", "log"]  # of keys, each after the last

# All that the kernel's keys sign: by line, the purpose and the type of the payload.
SIGNS: dict[Line, set[tuple[Purpose, str]]] = {
    "root": {("narrows-keys+jws", "Published")},
    "bundle": {("narrows-bundle+jws", "Bundle"), ("narrows-sealed-bundle+jws", "SealedBundle")},
    "broker": {("narrows-lease+jws", "Lease"), ("at+jwt", "Artifact")},
    "svid": {("JWT", "SvidClaims")},
    "log": {
        ("narrows-checkpoint+jws", "Checkpoint"),
        ("narrows-cut+jws", "Cut"),
        ("narrows-export+jws", "Exported"),
    },
}

_ES256 = jws.JWSRegistry(algorithms=["ES256"])
_ES256.max_payload_length = MAX_BYTES


class Signer(Protocol):
    @property
    def id(self) -> str: ...

    @property
    def public(self) -> Object: ...

    def sign(self, purpose: Purpose, payload: object) -> str: ...


class LocalSigner:
    def __init__(self, key: ECKey) -> None:
        self._key = key
        self.id = key_id(key)
        self.public = public_jwk(key)

    def sign(self, purpose: Purpose, payload: object) -> str:
        header = {"alg": "ES256", "typ": purpose, "kid": self.id}
        return jws.serialize_compact(
            header, msgspec.json.encode(payload), self._key, registry=_ES256
        )


def require_signable(line: Line, purpose: Purpose, payload: object) -> None:
    """A key that signs whatever it is handed is as good as stolen."""
    if not any((purpose, kind.__name__) in SIGNS[line] for kind in type(payload).__mro__):
        reason = f"A {line} key signs no {type(payload).__name__} as {purpose}."
        raise Refused("signature.unknown_payload", reason)


def public_jwk(key: ECKey) -> Object:
    return {**key.as_dict(private=False), "kid": key_id(key), "alg": "ES256"}


def key_id(key: ECKey) -> str:
    """A thumbprint can start with a dash, which a command line would take for an option."""
    return f"k{key.thumbprint()}"


def key_set(public_keys: list[Object]) -> KeySet:
    return {key_id(key): key for key in map(ECKey.import_key, public_keys)}


def verify(raw: str, purpose: Purpose, keys: KeySet, shape: type[T]) -> tuple[T, str]:
    """The payload, and the id of the key that signed it."""
    try:
        unverified = jws.extract_compact(raw.encode(), registry=_ES256)
        id = unverified.protected["kid"]
        if unverified.protected["typ"] == purpose and jws.validate_compact(
            unverified, keys[id], registry=_ES256
        ):
            return msgspec.json.decode(unverified.payload, type=shape), id
    except msgspec.DecodeError as error:
        raise Refused(
            "signature.format",
            f"A signed {purpose} has a form that this narrows does not know: {error}.",
            "Upgrade narrows.",
        ) from None
    except (JoseError, KeyError, TypeError, ValueError):
        pass
    raise Refused("signature.invalid", f"No trusted key has signed this as {purpose}.")
