"""I5: holds one tenant's lease, and knows how old it is."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path
from typing import Protocol

from narrows.contract.lease import Health, Lease, Timing, verify_lease
from narrows.contract.refusal import Refused
from narrows.contract.signed import KeySet
from narrows.wire.clock import Clock
from narrows.wire.files import write_durably
from narrows.wire.keys import KeyIssuer, fetch_keys

_PATIENCE = 5  # seconds for the issuer to answer


class LeaseIssuer(KeyIssuer, Protocol):
    async def lease(self, tenant: str, nonce: str) -> str: ...


class LeaseKeeper:
    """A lease is never loaded from disk. Only the highest bundle version is, from `floor`."""

    def __init__(
        self,
        issuer: LeaseIssuer,
        tenant: str,
        floor: Path | None,
        clock: Clock,
        roots: Collection[str] = (),
    ) -> None:
        self._roots = roots
        self._issuer, self._tenant, self._floor, self._clock = issuer, tenant, floor, clock
        self.highest = _read_floor(floor) if floor and floor.exists() else 0
        self._asked = self._failed = 0.0
        self._tampered = False
        self._one_at_a_time = asyncio.Lock()  # or a late answer could replace a newer one
        self.lease: Lease | None = None
        self.keys: KeySet = {}
        self.trouble: Refused | None = None  # why the last renewal failed

    def health(self) -> Health:
        if self._tampered:
            return Health.TAMPERED
        return (
            self.lease.health(self._clock.steady() - self._asked) if self.lease else Health.EXPIRED
        )

    def just_tried(self) -> bool:
        """A caller need not wait for an issuer that has only now failed to answer."""
        return self.lease is not None and self._clock.steady() - self._failed < 1

    async def renew(self) -> None:
        """Never raises: a lease that cannot be renewed runs out, and `trouble` says why."""
        async with self._one_at_a_time:
            nonce, asked = secrets.token_urlsafe(16), self._clock.steady()
            try:
                async with asyncio.timeout(_PATIENCE):
                    raw = await self._issuer.lease(self._tenant, nonce)
                    keys = await fetch_keys(self._issuer, self._tenant, "broker", self._roots)
            except Refused as refusal:
                self.trouble = refusal
                self._tampered |= refusal.code.startswith(("keys.", "signature."))
            except Exception as error:
                reason = f"The broker did not renew the lease ({type(error).__name__})."
                self.trouble = Refused("kernel.broker_unreachable", reason, "See `narrows status`.")
            else:
                self._accept(raw, keys, nonce, asked)
            if self.trouble:
                self._failed = self._clock.steady()

    async def keep(
        self,
        after_each: Callable[[], Awaitable[None]] | None = None,
        news: Callable[[str, int, float], Awaitable[int]] | None = None,
    ) -> None:
        """Renews until cancelled: on `news`, and so often that one lost renewal does no harm."""
        epoch = -1
        while True:
            pause = (self.lease.timing if self.lease else Timing()).lease / 4
            try:
                async with asyncio.timeout(self._until_next_change(pause)):
                    epoch = await (news(self._tenant, epoch, pause) if news else asyncio.Future())
            except TimeoutError:
                pass
            except Refused:
                await asyncio.sleep(self._until_next_change(min(pause, 0.5)))
            renewal = asyncio.ensure_future(self.renew())
            try:
                while not renewal.done():  # a lease can run out while the issuer says nothing
                    await asyncio.wait([renewal], timeout=self._until_next_change(_PATIENCE))
                    if after_each:
                        await after_each()
            finally:
                renewal.cancel()

    def _until_next_change(self, most: float) -> float:
        """The seconds until the lease's health changes, or `most` if that is less."""
        if self.lease is None:
            return most
        timing, age = self.lease.timing, self.lease.age + self._clock.steady() - self._asked
        return min(
            [most, *(end - age for end in (timing.lease, timing.lease + timing.grace) if end > age)]
        )

    def _accept(self, raw: str, keys: KeySet, nonce: str, asked: float) -> None:
        try:
            lease = verify_lease(raw, keys, tenant=self._tenant, nonce=nonce, highest=self.highest)
            if self._floor and lease.bundle > self.highest:
                write_durably(self._floor, str(lease.bundle).encode())
        except Refused as refusal:
            self._tampered, self.trouble = True, refusal
        except OSError as error:
            self.lease, self.trouble = None, Refused("store.unavailable", f"{error}.")
        else:
            self.lease, self.keys, self._asked, self.highest = lease, keys, asked, lease.bundle
            self._tampered, self.trouble = False, None


def _read_floor(floor: Path) -> int:
    if not (text := floor.read_bytes().strip()).isdigit():
        remedy = "Remove it, then run `narrows apply`."
        raise Refused("store.unavailable", f"{floor} is damaged.", remedy)
    return int(text)
