"""One-time links and console sessions. None of them approves anything; only a hash is stored."""

import secrets
from typing import Literal

from msgspec import Struct

from narrows.contract.canonical import digest
from narrows.contract.refusal import Refused
from narrows.store.database import Store
from narrows.wire.clock import Clock

Use = Literal["enrol", "enter", "session"]

SECONDS: dict[Use, int] = {"enrol": 3600, "enter": 300, "session": 8 * 3600}
_AGAIN: dict[Use, str] = {
    "enrol": "The operator can make another with `narrows enrol --passkey`.",
    "enter": "Run `narrows console` for another.",
    "session": "Sign in again.",
}


class Holder(Struct, frozen=True):
    tenant: str
    person: str
    key: str  # the passkey that they signed in with, or "oidc"; none, by the operator's link


class Passes:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock

    async def issue(self, use: Use, tenant: str, person: str, key: str = "") -> str:
        secret, now = secrets.token_urlsafe(32), self._clock.now()
        await self._store.one("DELETE FROM passes WHERE expires <= $1", now)
        await self._store.one(
            "INSERT INTO passes VALUES ($1, $2, $3, $4, $5, $6)",
            digest("pass", [use, secret]),
            use,
            tenant,
            person,
            key,
            now + SECONDS[use],
        )
        return secret

    async def holder(self, use: Use, tenant: str, secret: str) -> Holder:
        return await self._find("SELECT person, key FROM passes WHERE {}", use, tenant, secret)

    async def spend(self, use: Use, tenant: str, secret: str) -> Holder:
        query = "DELETE FROM passes WHERE {} RETURNING person, key"
        return await self._find(query, use, tenant, secret)

    async def _find(self, query: str, use: Use, tenant: str, secret: str) -> Holder:
        row = await self._store.one(
            query.format("hash = $1 AND tenant = $2 AND expires > $3"),
            digest("pass", [use, secret]),
            tenant,
            self._clock.now(),
        )
        if row is None:
            what = "You are not signed in" if use == "session" else "This link is used or too old"
            raise Refused(f"pass.{use}", f"{what}.", _AGAIN[use])
        return Holder(tenant, *row)
