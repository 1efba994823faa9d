"""I1, I2: tasks get their grants from the bundle or from a parent, and from nowhere else."""

import secrets
from collections import Counter
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct, structs

from narrows.broker import ledger
from narrows.broker.labels import Labels
from narrows.broker.revocations import Revocations
from narrows.contract.bundle import Bundle, Sandbox
from narrows.contract.canonical import Object, digest
from narrows.contract.flow import UNKNOWN, stores
from narrows.contract.grant import Asked, Budget, Grant, narrow
from narrows.contract.lease import ended, require_unrevoked
from narrows.contract.refusal import Refused
from narrows.contract.task import Authority, Task
from narrows.store.database import Queries, Row, Store
from narrows.wire.clock import Clock

State = Literal["live", "ended", "revoked"]

_COLUMNS = "task, issued, state, share, started, renewed"
_MAX_REMEMBERED = 20_000


class Entry(Struct, frozen=True):
    task: Task
    issued: Grant | None  # None for a shared task, which follows the bundle
    state: State
    shared: bool
    started: float
    renewed: float


class Tasks:
    def __init__(self, store: Store, revocations: Revocations, labels: Labels, clock: Clock):
        self._store, self._revocations = store, revocations
        self._labels, self._clock = labels, clock
        self._authorities: dict[str, Authority] = {}

    async def start(
        self, bundle: Bundle, grant: str, agent: str, principal: str, sandbox: Sandbox
    ) -> Task:
        task = await self._new(bundle, grant, agent, principal, sandbox)
        await self._insert(self._store, task, bundle.grants[grant], share=None)
        await self._labels.spread(task, sandbox.classes | await self._labels.on(task.reads))
        return task

    async def shared(self, bundle: Bundle, grant: str, agent: str, principal: str) -> Task:
        """All clients of one grant get one task, so that reconnecting gains nothing."""
        share = digest("share", [bundle.tenant, grant, agent, principal])
        query = f"SELECT {_COLUMNS} FROM tasks WHERE share = $1"
        if (row := await self._store.one(query, share)) is None:
            task = await self._new(bundle, grant, agent, principal, Sandbox(), check=False)
            await self._insert(self._store, task, None, share)
            row = await self._store.one(query, share)
        return _entry(row).task

    async def signed_in(self, task: Task, roles: frozenset[str]) -> Task:
        """Stored too, since a forbid may rest on a role, and a resource names a task by its id."""
        if roles != task.roles:
            task = structs.replace(task, roles=roles)
            stored = msgspec.json.encode(task).decode()
            await self._store.one("UPDATE tasks SET task = $2 WHERE id = $1", task.id, stored)
        return task

    async def delegate(
        self, bundle: Bundle, parent: Task, asked: Asked, *, agent: str = "", policy: str = ""
    ) -> Task:
        """`policy` names a grant of the bundle that bounds the child too."""
        budget = (authority := await self.authority(bundle, parent)).grant.budget
        seconds = await self.require_live(parent, authority)
        grant = narrow(authority.grant, asked, named(bundle, policy) if policy else None)
        seconds = min(grant.budget.seconds, seconds)
        grant = structs.replace(grant, budget=structs.replace(grant.budget, seconds=int(seconds)))
        child = structs.replace(
            parent,
            id=_new_id(),
            agent=agent or parent.agent,
            grants=(*parent.grants, policy) if policy else parent.grants,
            ancestors=(*parent.ancestors, parent.id),
            delegators=(*parent.delegators, parent.agent),
        )
        await self._revocations.require_none(child.tenant, child.names)
        async with self._store.transaction(durable=True) as queries:
            await lock(queries, parent)
            await self.require_live(parent, authority, queries)
            await ledger.take(queries, parent.id, budget, grant.budget.meters())  # I6
            await self._insert(queries, child, grant, share=None)
        return child

    async def authority(self, bundle: Bundle, task: Task) -> Authority:
        known = self._authorities.get(task.id)
        if known is None or known.bundle != bundle.version:
            if len(self._authorities) > _MAX_REMEMBERED:
                self._authorities.clear()
            issued = (await self.get(task.tenant, task.id)).issued
            known = self._authorities[task.id] = await self.derive(bundle, task, issued)
        return known

    async def require_live(
        self, task: Task, authority: Authority, queries: Queries | None = None
    ) -> float:
        """Returns the seconds that it has left."""
        state, renewed = await (queries or self._store).one(
            "SELECT state, renewed FROM tasks WHERE id = $1", task.id
        ) or ("ended", 0)
        if state == "revoked":
            require_unrevoked(frozenset({f"task:{task.id}"}), task.names)
        if state != "live":
            raise ended(task.id)
        seconds = authority.grant.budget.seconds
        if (left := renewed + seconds - self._clock.now()) <= 0:
            reason = f"The task's {seconds / 60:g} minutes are over."
            raise ledger.spent(task.id, "minutes", reason)
        return float(left)

    async def get(self, tenant: str, id: str) -> Entry:
        row = await self._store.one(
            f"SELECT {_COLUMNS} FROM tasks WHERE tenant = $1 AND id = $2", tenant, id
        )
        if row is None:
            raise Refused("task.unknown", f"There is no task {id:.80}.", "See `narrows task list`.")
        return _entry(row)

    async def entries(self, tenant: str, *, closed: bool = False, limit: int = 1000) -> list[Entry]:
        rows = await self._store.all(
            f"SELECT {_COLUMNS} FROM tasks WHERE tenant = $1"
            + ("" if closed else " AND (state = 'live' OR share IS NOT NULL)")
            + " ORDER BY started DESC LIMIT $2",
            tenant,
            limit,
        )
        return [_entry(row) for row in rows]

    async def describe(self, bundle: Bundle, entry: Entry) -> Object:
        """For an operator. A task whose grant has left the bundle has no budget."""
        task, budget = entry.task, None
        with suppress(Refused):
            budget = (await self.authority(bundle, task)).grant.budget
        return {
            "id": task.id,
            "state": entry.state,
            "shared": entry.shared,
            "grant": task.grants[-1],
            "agent": task.agent,
            "principal": task.principal,
            "parent": task.ancestors[-1] if task.ancestors else None,
            "started": entry.started,
            "expires": entry.renewed + (budget.seconds if budget else 0),
            "budget": budget.meters() if budget else {},
            "used": await ledger.used(self._store, task.id),
            "classes": sorted(await self._labels.held(task)),
        }

    async def family(self, task: Task, queries: Queries | None = None) -> list[Entry]:
        """The task and its descendants, each before its parent."""
        rows = await (queries or self._store).all(
            f"SELECT {_COLUMNS} FROM tasks WHERE root = $1", task.root
        )
        found = [e for e in map(_entry, rows) if task.id in (e.task.id, *e.task.ancestors)]
        return sorted(found, key=lambda entry: -len(entry.task.ancestors))

    async def expired(self) -> list[Task]:
        """The children that still hold a share of a budget, though their time is over."""
        query = f"SELECT {_COLUMNS} FROM tasks WHERE state = 'live' AND root != id"
        return [
            entry.task
            for entry in map(_entry, await self._store.all(query))
            if entry.issued and entry.renewed + entry.issued.budget.seconds <= self._clock.now()
        ]

    async def renew(self, entry: Entry) -> None:
        """Refills the budget. The classes stay, since the agent may remember what it read."""
        task = entry.task
        if entry.state != "live" or task.ancestors:
            raise Refused("task.unrenewable", "Only a live task with no parent can be renewed.")
        carved: Counter[str] = Counter()
        async with self._store.transaction(durable=True) as queries:
            await lock(queries, task)
            for child in await self.family(task, queries):
                if child.state == "live" and child.task.ancestors == (task.id,) and child.issued:
                    carved.update(child.issued.budget.meters())
            await ledger.refill(queries, task.id, carved)
            await queries.one(
                "UPDATE tasks SET renewed = $2 WHERE id = $1", task.id, self._clock.now()
            )

    async def close(self, task: Task, state: State, shed: float) -> None:
        """Closes its descendants too. A revoked task stays shared until it is also ended."""
        async with self._store.transaction(durable=True) as queries:
            await lock(queries, task)
            for entry in await self.family(task, queries):
                id = entry.task.id
                if await queries.one(
                    "UPDATE tasks SET state = $2 WHERE id = $1 AND state = 'live' RETURNING id",
                    id,
                    state,
                ):
                    name = f"task:{id}" if state == "revoked" else f"ended:{id}"
                    await self._revocations.add(queries, task.tenant, name, shed)
                    await _return_unused(queries, entry)
                    await queries.one("DELETE FROM handles WHERE task = $1", id)
                    await queries.one("INSERT INTO closed VALUES ($1, $2)", id, self._clock.now())
            if state == "ended":
                await queries.one("UPDATE tasks SET share = NULL WHERE id = $1", task.id)

    async def _new(
        self,
        bundle: Bundle,
        grant: str,
        agent: str,
        principal: str,
        sandbox: Sandbox,
        check: bool = True,
    ) -> Task:
        named(bundle, grant)
        bundle.identity.require_grant(agent, grant)
        task = Task(
            id=_new_id(),
            tenant=bundle.tenant,
            agent=agent,
            principal=principal,
            grants=(grant,),
            reads=sandbox.read + sandbox.write,
            writes=sandbox.write,
        )
        if check:
            await self._revocations.require_none(task.tenant, task.names)
        return task

    async def _insert(
        self, queries: Queries, task: Task, issued: Grant | None, share: str | None
    ) -> None:
        await queries.one(
            "INSERT INTO tasks VALUES ($1, $2, $3, $4, 'live', $5, $6, $7, $7)"
            " ON CONFLICT (share) DO NOTHING",
            task.id,
            task.tenant,
            task.root,
            share,
            msgspec.json.encode(task).decode(),
            msgspec.json.encode(issued).decode() if issued else None,
            self._clock.now(),
        )

    async def derive(self, bundle: Bundle, task: Task, issued: Grant | None) -> Authority:
        """What it was issued ∩ what the bundle now says, so that a narrowing reaches it."""
        grant = issued or named(bundle, task.grants[0])
        for name in task.grants:
            grant = grant.intersect(named(bundle, name))
        slots = {task.id: grant.budget.concurrency}
        if task.ancestors:
            parent = await self.get(task.tenant, task.ancestors[-1])
            above = await self.authority(bundle, parent.task)
            covered = await self._covered(task, parent, above.grant.budget)
            depth = above.grant.depth - 1  # I2: below zero, the bundle now allows no such child
            grant = structs.replace(
                grant,
                permits=grant.permits if depth >= 0 else {},
                budget=grant.budget.intersect(covered),
                depth=max(0, min(grant.depth, depth)),
            )
            could_hold, slots = above.could_hold, above.slots | slots
        else:
            tools = [bundle.tools[action] for action in grant.permits]
            could_hold = (await self._labels.held(task)).union(*(t.returns.classes for t in tools))
            if task.reads or any(stores(bundle, tool.server)[0] for tool in tools):
                could_hold |= {UNKNOWN}
            for errand in bundle.lookups.values():
                could_hold |= bundle.tools[errand.action].returns.classes
        return Authority(bundle=bundle.version, grant=grant, could_hold=could_hold, slots=slots)

    async def _covered(self, child: Task, parent: Entry, limit: Budget) -> Budget:
        """I6: a child's share, less all by which a lowered `limit` leaves its parent overdrawn."""
        entry, used = await self.get(child.tenant, child.id), Counter[str]()
        used.update(await ledger.used(self._store, parent.task.id))
        share = (entry.issued or Grant()).budget
        over = {meter: max(0, used[meter] - most) for meter, most in limit.meters().items()}
        left = {meter: max(0, n - over.get(meter, 0)) for meter, n in share.meters().items()}
        seconds = max(0, int(parent.renewed + limit.seconds - entry.renewed))
        return structs.replace(limit.with_meters(left), seconds=seconds)


async def lock(queries: Queries, task: Task) -> None:
    """Until this transaction ends, no other changes the shape of the task's tree."""
    await queries.one("UPDATE tasks SET state = state WHERE id = $1", task.root)


def _new_id() -> str:
    return f"t-{secrets.token_hex(6)}"


def named(bundle: Bundle, grant: str) -> Grant:
    if grant not in bundle.grants:
        raise Refused(
            "grant.unknown",
            f"The applied config has no grant {grant:.80}.",
            f"It has: {', '.join(bundle.grants) or 'none'}.",
        )
    return bundle.grants[grant]


def _entry(row: Row) -> Entry:
    task, issued, state, share, started, renewed = row
    grant = issued and msgspec.json.decode(issued, type=Grant)
    return Entry(msgspec.json.decode(task, type=Task), grant, state, bool(share), started, renewed)


async def _return_unused(queries: Queries, entry: Entry) -> None:
    if entry.task.ancestors and entry.issued:
        used = await ledger.used(queries, entry.task.id)
        left = {m: n - used.get(m, 0) for m, n in entry.issued.budget.meters().items()}
        await ledger.give_back(queries, entry.task.ancestors[-1], left)
