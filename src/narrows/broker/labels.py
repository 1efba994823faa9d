"""I3: the classes that a task tree holds, and those that stay on what it writes."""

from collections.abc import Iterable

from narrows.contract.task import Task
from narrows.store.database import Queries, Store


class Labels:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def held(self, task: Task) -> frozenset[str]:
        """A sandbox reads its mounts with no call, so it holds whatever they do."""
        rows = await self._store.all("SELECT class FROM held WHERE root = $1", task.root)
        return frozenset(name for (name,) in rows) | await self.on(task.reads)

    async def on(self, stores: Iterable[str]) -> frozenset[str]:
        """A folder holds the labels of those above it and of those inside it."""
        found: set[str] = set()
        for store in stores:
            rows = await self._store.all(
                "SELECT class FROM labels"
                " WHERE substr($1, 1, length(store)) = store OR substr(store, 1, length($1)) = $1",
                _key(store),
            )
            found.update(name for (name,) in rows)
        return frozenset(found)

    async def spread(
        self, task: Task, classes: frozenset[str], writes: Iterable[str] = ()
    ) -> tuple[str, ...]:
        """The tree now holds `classes`, and so does all that it writes. Returns what was new."""
        if not classes:
            return ()
        rows = await self._store.all("SELECT class FROM held WHERE root = $1", task.root)
        new = [("held", task.root, name) for name in classes - {name for (name,) in rows}]
        for store in map(_key, {*task.writes, *writes}):
            rows = await self._store.all("SELECT class FROM labels WHERE store = $1", store)
            new += [("labels", store, name) for name in classes - {name for (name,) in rows}]
        if new:
            async with self._store.transaction(durable=True) as queries:
                for table, holder, name in new:
                    await _add(queries, table, holder, name)
        return tuple(sorted({name for _, _, name in new}))

    async def all(self) -> list[tuple[str, str]]:
        rows = await self._store.all("SELECT store, class FROM labels ORDER BY store, class")
        return [(store.removesuffix("/"), name) for store, name in rows]

    async def clear(self, store: str, name: str) -> None:
        async with self._store.transaction(durable=True) as queries:
            await queries.one(
                "DELETE FROM labels WHERE store = $1 AND class = $2", _key(store), name
            )


def _key(store: str) -> str:
    return store.rstrip("/") + "/"


async def _add(queries: Queries, table: str, holder: str, name: str) -> None:
    await queries.one(f"INSERT INTO {table} VALUES ($1, $2) ON CONFLICT DO NOTHING", holder, name)
