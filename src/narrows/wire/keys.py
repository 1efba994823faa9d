"""Asks a role for a tenant's keys."""

import secrets
from collections.abc import Collection
from typing import Protocol

from narrows.contract.canonical import Object
from narrows.contract.published import Vouched, verify_published
from narrows.contract.signed import KeySet, Line, key_set


class KeyIssuer(Protocol):
    async def keys(self, tenant: str) -> list[Object]:
        """Oldest first."""

    async def published(self, tenant: str, nonce: str) -> list[Vouched]: ...


async def fetch_keys(issuer: KeyIssuer, tenant: str, line: Line, roots: Collection[str]) -> KeySet:
    """With no `roots` it believes the issuer, which is for one in the same process."""
    if not roots:
        return key_set(await issuer.keys(tenant))
    nonce = secrets.token_urlsafe(16)
    answers = await issuer.published(tenant, nonce)
    return verify_published(answers, roots, tenant=tenant, line=line, nonce=nonce)
