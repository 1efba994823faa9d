"""Secrets that count once: join tokens, consents, codes and refresh tokens.

Those that stem from one another are a family. If one comes back after it was spent, two parties
hold it, and nobody can tell which is the thief: the whole family ends.
"""

import secrets
from typing import Literal, TypeVar

import msgspec

from narrows.contract.canonical import digest
from narrows.contract.refusal import Refused
from narrows.store.database import Store
from narrows.wire.clock import Clock

T = TypeVar("T")
Use = Literal["join", "consent", "code", "refresh"]

_REMEMBERED_SECONDS = 86_400  # once it is spent
_NOUNS: dict[Use, tuple[str, str]] = {
    "join": ("join token", "The operator can make another with `narrows agent join`."),
    "consent": ("page", "Connect again from your client."),
    "code": ("authorization code", "Sign in again."),
    "refresh": ("refresh token", "Sign in again."),
}


class Tickets:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock

    async def issue(self, use: Use, tenant: str, family: str, body: object, seconds: float) -> str:
        secret = f"narrows_{use}_{secrets.token_urlsafe(32)}"
        await self._store.one(
            "INSERT INTO tickets VALUES ($1, $2, $3, $4, 0, $5)",
            digest("ticket", [use, tenant, secret]),
            tenant,
            family,
            msgspec.json.encode(body).decode(),
            self._clock.now() + seconds,
        )
        return secret

    async def read(self, use: Use, tenant: str, secret: str, shape: type[T]) -> tuple[T, str]:
        """Its body and its family, whether or not it is spent."""
        row = await self._store.one(
            "SELECT body, family FROM tickets WHERE hash = $1 AND expires > $2",
            digest("ticket", [use, tenant, secret]),
            self._clock.now(),
        )
        if row is None:
            raise _refusal(use, "unknown or too old")
        return msgspec.json.decode(row[0], type=shape), row[1]

    async def spend(self, use: Use, tenant: str, secret: str, family: str) -> None:
        async with self._store.transaction(durable=True) as queries:
            fresh = await queries.one(
                "UPDATE tickets SET spent = 1, expires = $2 WHERE hash = $1 AND spent = 0"
                " RETURNING hash",
                digest("ticket", [use, tenant, secret]),
                self._clock.now() + _REMEMBERED_SECONDS,
            )
        if not fresh:
            await self.end(family)
            raise _refusal(use, "already used")

    async def end(self, family: str) -> None:
        async with self._store.transaction(durable=True) as queries:
            await queries.one("DELETE FROM tickets WHERE family = $1", family)
            await queries.one("DELETE FROM task_credentials WHERE family = $1", family)

    async def end_all(self, tenant: str, stem: str) -> int:
        """Of every family whose name starts with `stem`. Returns how many were still good."""
        async with self._store.transaction(durable=True) as queries:
            rows = await queries.all(
                "DELETE FROM tickets WHERE tenant = $1 AND substr(family, 1, $2) = $3"
                " RETURNING spent",
                tenant,
                len(stem),
                stem,
            )
        return sum(not spent for (spent,) in rows)


def new_family(stem: str = "") -> str:
    return stem + secrets.token_hex(12)


def _refusal(use: Use, fault: str) -> Refused:
    noun, remedy = _NOUNS[use]
    return Refused(f"ticket.{use}", f"The {noun} is {fault}.", remedy)
