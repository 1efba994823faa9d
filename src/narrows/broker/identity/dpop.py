"""RFC 9449: proof that the sender of this one request holds a key."""

from base64 import urlsafe_b64encode
from hashlib import sha256
from typing import Annotated

from ada_url import URL
from msgspec import Meta, Struct

from narrows.broker.identity.jose import LEEWAY, Unverified
from narrows.contract.canonical import digest
from narrows.contract.refusal import Refused
from narrows.store.database import Store
from narrows.wire.credentials import Proof

_FRESH_SECONDS = 60
_EACH_TIME = "Make one for each request."


class _Claims(Struct, frozen=True):
    jti: Annotated[str, Meta(min_length=1, max_length=256)]
    htm: str
    htu: str
    iat: float
    ath: str = ""


def s256(text: str) -> str:
    return urlsafe_b64encode(sha256(text.encode()).digest()).rstrip(b"=").decode()


async def proven_key(store: Store, proof: Proof | None, now: float, token: str = "") -> str:
    """The key's thumbprint, or nothing if there is no proof. Each proof counts once."""
    if proof is None:
        return ""
    unverified = Unverified(proof.raw, "dpop.invalid", "DPoP proof")
    if unverified.header.get("typ") != "dpop+jwt":
        raise unverified.refusal("has another `typ` than dpop+jwt")
    claims, key = unverified.verify([unverified.header.get("jwk")], _Claims)
    if claims.htm != proof.method or _normal(claims.htu) not in map(_normal, proof.urls):
        raise unverified.refusal("is for another method or URL")
    if not now - _FRESH_SECONDS < claims.iat < now + LEEWAY:
        raise unverified.refusal("is not fresh", f"{_EACH_TIME} Check the clock.")
    if token and claims.ath != s256(token):
        raise unverified.refusal("is for another token")
    if not await store.one(
        "INSERT INTO proofs VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING hash",
        digest("proof", [key, claims.jti]),
        claims.iat + 2 * _FRESH_SECONDS + LEEWAY,  # another broker's clock may be behind
    ):
        raise Refused("dpop.replayed", "The DPoP proof has been used.", _EACH_TIME)
    return key


def require_key(proven: str, *required: str) -> None:
    if any(key and key != proven for key in required):
        reason = "This is bound to a key, which the request does not prove."
        raise Refused("dpop.required", reason, "Send a DPoP proof that is signed with that key.")


def _normal(url: str) -> str:
    try:
        parsed = URL(url)
    except ValueError:
        return ""
    return str(parsed.origin + parsed.pathname)
