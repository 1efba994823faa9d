"""I4: a ceremony is one challenge, for one person and one purpose, that can be answered once."""

import secrets
from typing import Literal

import msgspec
from msgspec import Struct

from narrows.contract.canonical import Object, digest
from narrows.contract.needs import Need
from narrows.contract.refusal import Refused
from narrows.store.database import Store
from narrows.wire.clock import Clock

Purpose = Literal["approve", "for-task", "enrol", "sign-in", "clear"]

SECONDS = 120
_MAX_OPEN = 1000  # for each person, and for all who have not signed in


class Ceremony(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Literal[1] = 1
    id: str
    purpose: Purpose
    tenant: str
    person: str  # nobody yet, for a sign-in
    pending: str = ""
    request: str = ""  # its hash
    needs: tuple[Need, ...] = ()  # as they were shown
    expires: float
    nonce: str

    @property
    def challenge(self) -> bytes:
        """What the approver's key signs. It covers every field."""
        return bytes.fromhex(digest("ceremony", msgspec.to_builtins(self)))


class Proof(Struct, frozen=True, forbid_unknown_fields=True):
    """The answer to a ceremony: a terminal key's `signature`, or a browser's `passkey` response."""

    ceremony: str
    key: str
    signature: str = ""
    passkey: Object = {}


class Ceremonies:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock

    async def open(
        self,
        purpose: Purpose,
        tenant: str,
        person: str = "",
        pending: str = "",
        request: str = "",
        needs: tuple[Need, ...] = (),
    ) -> Ceremony:
        now = self._clock.now()
        ceremony = Ceremony(
            id=f"c-{secrets.token_hex(16)}",
            purpose=purpose,
            tenant=tenant,
            person=person,
            pending=pending,
            request=request,
            needs=needs,
            expires=now + SECONDS,
            nonce=secrets.token_hex(32),
        )
        async with self._store.transaction() as queries:
            await queries.one(
                "DELETE FROM ceremonies WHERE expires <= $1 OR id IN (SELECT id FROM ceremonies"
                " WHERE person = $2 ORDER BY expires DESC LIMIT $3 OFFSET $3)",
                now,
                person,
                _MAX_OPEN,
            )
            await queries.one(
                "INSERT INTO ceremonies VALUES ($1, $2, $3, $4, $5)",
                ceremony.id,
                tenant,
                person,
                msgspec.json.encode(ceremony).decode(),
                ceremony.expires,
            )
        return ceremony

    async def spend(self, tenant: str, id: str, *purposes: Purpose) -> Ceremony:
        """It is gone from here on, whether or not the answer turns out to be right."""
        row = await self._store.one(
            "DELETE FROM ceremonies WHERE tenant = $1 AND id = $2 RETURNING ceremony, expires",
            tenant,
            id,
        )
        ceremony = msgspec.json.decode(row[0], type=Ceremony) if row else None
        if ceremony is None or ceremony.purpose not in purposes:
            raise Refused("ceremony.unknown", "No such ceremony is open.", "Start again.")
        if not row or self._clock.now() >= row[1]:
            raise Refused("ceremony.expired", "The ceremony took too long.", "Start again.")
        return ceremony
