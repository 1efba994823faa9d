"""I5: the only deny-list."""

from collections.abc import Sequence

from narrows.contract.lease import STOP, require_unrevoked
from narrows.store.database import Queries, Store, marks

EVERY_TENANT = "*"


class Revocations:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._stopped: set[str] = set()  # in memory as well, so that a stop needs no disk

    async def add(
        self, queries: Queries, tenant: str, name: str, shed: float | None = None
    ) -> None:
        """With `shed`, the store's other tables still refuse it once leases stop naming it."""
        await queries.one(
            "INSERT INTO revocations VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", tenant, name, shed
        )

    async def lift(self, tenant: str, name: str) -> bool:
        async with self._store.transaction(durable=True) as queries:
            found = await queries.one(
                "DELETE FROM revocations WHERE tenant = $1 AND name = $2 RETURNING name",
                tenant,
                name,
            )
        return found is not None

    async def stop(self, tenant: str) -> None:
        self._stopped.add(tenant)
        async with self._store.transaction(durable=True) as queries:
            await self.add(queries, tenant, STOP)
        self._stopped.discard(tenant)

    async def resume(self, tenant: str) -> None:
        await self.lift(tenant, STOP)
        self._stopped.discard(tenant)

    async def denied(self, tenant: str, now: float) -> frozenset[str]:
        rows = await self._store.all(
            "SELECT name FROM revocations WHERE tenant IN ($1, '*')"
            " AND (shed IS NULL OR shed > $2)",
            tenant,
            now,
        )
        return self._with_stop(tenant, rows)

    async def require_none(self, tenant: str, names: Sequence[str]) -> None:
        """Reads the store itself, not a lease."""
        rows = await self._store.all(
            "SELECT name FROM revocations WHERE tenant IN ($1, '*')"
            f" AND name IN ({marks(len(names) + 1, after=1)})",
            tenant,
            STOP,
            *names,
        )
        require_unrevoked(self._with_stop(tenant, rows), names)

    async def shed(self, now: float) -> None:
        await self._store.one("DELETE FROM revocations WHERE shed <= $1", now)

    def _with_stop(self, tenant: str, rows: list[tuple[str]]) -> frozenset[str]:
        names = frozenset(name for (name,) in rows)
        return names | {STOP} if self._stopped & {tenant, EVERY_TENANT} else names
