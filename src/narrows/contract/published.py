"""A tenant's key set as a root vouches for it, so that no key is taken on a transport's word."""

from collections.abc import Collection, Iterable
from typing import Literal

from joserfc.errors import JoseError
from msgspec import Struct

from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused
from narrows.contract.signed import KeySet, Line, key_set, verify


class Published(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Literal[1] = 1
    tenant: str
    line: Line
    nonce: str  # I5: the holder's own, so that no old set can bring a revoked key back
    keys: list[Object]


class Vouched(Struct, frozen=True, forbid_unknown_fields=True):
    """There is one for each root, so that holders can change their pin in their own time."""

    root: Object  # its public key; a pin is its id, which is its thumbprint
    signed: str


def verify_published(
    answers: Iterable[Vouched], roots: Collection[str], *, tenant: str, line: Line, nonce: str
) -> KeySet:
    for answer in answers:
        try:
            root = key_set([answer.root])
        except (JoseError, KeyError, TypeError, ValueError):
            continue
        if root.keys() <= set(roots):
            published, _ = verify(answer.signed, "narrows-keys+jws", root, Published)
            if (published.tenant, published.line, published.nonce) != (tenant, line, nonce):
                raise Refused("keys.replayed", "The key set answers another request.")
            return key_set(published.keys)
    raise Refused(
        "keys.unpinned",
        f"No pinned root vouches for the {line} keys.",
        "Compare the pin with the root in `narrows key list`, where those keys are kept.",
    )
