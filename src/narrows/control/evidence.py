"""The evidence store. It holds what points have sealed, and cannot read it."""

import msgspec

from narrows.contract.refusal import Refused
from narrows.store.database import Store
from narrows.wire.clock import Clock
from narrows.wire.vendor import Asked, Batch, Query, require_region

DAY = 86_400
LONGEST_DAYS = 3653
_PAGE = 16


class EvidenceStore:
    def __init__(self, store: Store, clock: Clock, region: str) -> None:
        self._store, self._clock, self._region = store, clock, region

    async def region(self, tenant: str) -> str:
        return self._region

    async def deposit(self, tenant: str, region: str, days: float, batch: Batch) -> int:
        require_region(region, self._region)
        if not 0 < days <= LONGEST_DAYS:
            raise Refused("evidence.days", f"Evidence is kept for at most {LONGEST_DAYS} days.")
        now = self._clock.now()
        async with self._store.transaction(durable=True) as queries:
            [(last,)] = await queries.all(
                "INSERT INTO evidence VALUES ($1, $2, $3, $4, $5, $6, $7)"
                " ON CONFLICT (tenant, chain, first_seq) DO UPDATE SET tenant = $1"
                " RETURNING last_seq",
                tenant,
                batch.chain,
                batch.first,
                batch.last,
                now,
                now + days * DAY,
                batch.sealed,
            )
        return int(last)

    async def evidence(self, tenant: str, query: Query) -> list[Batch]:
        if not (query.who.strip() and query.why.strip()):
            raise Refused("evidence.reason", "A query has to say who asks, and why.")
        now = self._clock.now()
        async with self._store.transaction(durable=True) as queries:
            rows = await queries.all(
                "SELECT chain, first_seq, last_seq, sealed FROM evidence WHERE tenant = $1"
                " AND expires > $2 AND received >= $3 AND (chain, first_seq) > ($4, $5)"
                f" ORDER BY chain, first_seq LIMIT {_PAGE}",
                tenant,
                now,
                query.since,
                *query.after,
            )
            await queries.one(
                "INSERT INTO evidence_queries VALUES ($1, $2, $3, $4)",
                tenant,
                now,
                msgspec.json.encode(query).decode(),
                len(rows),
            )
        return [Batch(chain=chain, first=a, last=z, sealed=sealed) for chain, a, z, sealed in rows]

    async def queries(self, tenant: str) -> list[Asked]:
        rows = await self._store.all(
            "SELECT time, query, batches FROM evidence_queries WHERE tenant = $1 ORDER BY time",
            tenant,
        )
        return [Asked(time, msgspec.json.decode(query, type=Query), n) for time, query, n in rows]

    async def tidy(self) -> None:
        """Deletes what has been kept for as long as its customer said."""
        await self._store.one("DELETE FROM evidence WHERE expires <= $1", self._clock.now())
