"""I3: the classes that a task tree holds, and those that stay on what it writes."""

from collections.abc import Iterable

import msgspec

from narrows.contract.bundle import Bundle
from narrows.contract.flow import OWN_CONNECTION, within_reach
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.store.database import Queries, Store
from narrows.wire.roles import Proposal


class Labels:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def held(self, task: Task) -> frozenset[str]:
        """A sandbox reads its mounts with no call, so it holds whatever they do."""
        rows = await self._store.all("SELECT class FROM held WHERE root = $1", task.root)
        return frozenset(name for (name,) in rows) | await self.on(task.reads)

    async def at_stake(self, bundle: Bundle, proposal: Proposal) -> frozenset[str]:
        """All that a call could carry: what its task holds, and what its server can read."""
        stored = await self.on(within_reach(bundle, proposal.action, proposal.call))
        if proposal.action == OWN_CONNECTION:
            return stored
        return stored | await self.held(proposal.task)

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
        # A running sandbox can copy from one of its mounts to another, with no call.
        if labelled := [holder for table, holder, _ in new if table == "labels"]:
            for other in await self._sandboxed():
                if any(overlap(mount, store) for mount in other.reads for store in labelled):
                    await self.spread(other, classes)
        return tuple(sorted({name for _, _, name in new}))

    async def all(self) -> list[tuple[str, str]]:
        rows = await self._store.all("SELECT store, class FROM labels ORDER BY store, class")
        return [(store.removesuffix("/"), name) for store, name in rows]

    async def require_clearable(self, store: str, name: str) -> None:
        for task in await self._sandboxed():
            if any(overlap(store, each) for each in task.writes) and name in await self.held(task):
                reason = f"The task {task.id} holds {name}, and can still write to {store}."
                raise Refused(
                    "label.in_use", reason, f"End it first: `narrows task end {task.id}`."
                )

    async def clear(self, store: str, name: str) -> None:
        await self.require_clearable(store, name)
        async with self._store.transaction(durable=True) as queries:
            await queries.one(
                "DELETE FROM labels WHERE store = $1 AND class = $2", _key(store), name
            )

    async def _sandboxed(self) -> list[Task]:
        rows = await self._store.all("SELECT task FROM tasks WHERE state = 'live' AND id = root")
        return [task for (row,) in rows if (task := msgspec.json.decode(row, type=Task)).reads]


def overlap(one: str, other: str) -> bool:
    return _key(one).startswith(_key(other)) or _key(other).startswith(_key(one))


def _key(store: str) -> str:
    return store.rstrip("/") + "/"


async def _add(queries: Queries, table: str, holder: str, name: str) -> None:
    await queries.one(f"INSERT INTO {table} VALUES ($1, $2) ON CONFLICT DO NOTHING", holder, name)
