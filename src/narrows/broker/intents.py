"""I4: each effect and each escalation, from the first time it is asked for to its reply.

A task has at most one intent for an action with the same arguments, so a repeat meets the first.
Its reply and its approvals are that task's alone, but what holds it back holds for the whole tree.
Every change of state is one guarded statement, so of two that race, one loses.
"""

import asyncio
from typing import Literal

import msgspec
from msgspec import Struct

from narrows.broker.tasks import lock
from narrows.contract.needs import Need
from narrows.contract.prepare import Prepared
from narrows.contract.refusal import Refused
from narrows.contract.request import Request
from narrows.contract.task import Task
from narrows.store.database import Queries, Row, Store
from narrows.wire.clock import Clock
from narrows.wire.roles import Intent, Origin
from narrows.wire.upstream import Reply

State = Literal[
    "pending",  # it has needs; approvals count only in this state
    "rejected",  # by a person; it stays so until it expires
    "running",
    "answered",  # the reply is kept for a caller who has not had it
    "delivered",  # one caller has had it; others that were already waiting still can
    "unknown",  # it may have happened, so sending it again takes an approval
]

_COLUMNS = "task, key, id, state, expires, repeat, pending"
_KEEP_REPLY = 86_400
_LINGER = 10


class Pending(Struct, frozen=True, kw_only=True):
    """All that an approver is shown, and all that their word can count for."""

    task: Task
    request: Request
    call: Prepared
    needs: tuple[Need, ...]
    origins: dict[str, Origin] = {}
    on_record: dict[str, str] = {}  # by argument: what the records say it should be
    asked: float


class Entry(Struct, frozen=True):
    intent: Intent
    state: State
    expires: float
    repeat: bool
    pending: Pending | None


class Intents:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._clock = store, clock
        self._waiters: dict[str, set[asyncio.Future[None]]] = {}

    async def find(self, task: str, key: str) -> Entry | None:
        """What has expired is gone, unless an effect may have come of it."""
        row = await self._store.one(
            f"SELECT {_COLUMNS} FROM intents WHERE task = $1 AND key = $2", task, key
        )
        if row is None:
            return None
        entry = _entry(row)
        if entry.state == "unknown" or self._clock.now() < entry.expires:
            return entry
        if entry.repeat or entry.state in ("running", "answered"):
            return Entry(entry.intent, "unknown", entry.expires, True, None)
        await self.forget(entry.intent, entry.state)
        return None

    async def doubted(self, task: Task, key: str, queries: Queries | None = None) -> bool:
        """Whether another task of its tree may have had this effect, and nobody knows.

        I2: raises if one is having it now, or was told no. Delegating buys no second try.
        """
        rows = await (queries or self._store).all(
            "SELECT intents.state, expires, repeat FROM tasks JOIN intents"
            " ON intents.task = tasks.id AND key = $3 WHERE root = $1 AND tasks.id != $2",
            task.root,
            task.id,
            key,
        )
        current = {state for state, expires, _ in rows if self._clock.now() < expires}
        if "rejected" in current:
            raise rejected()
        if "running" in current:
            reason = "The same call is under way in another task of this tree."
            raise Refused("request.under_way", reason, "Check whether it took effect.")
        return any(repeat or state in ("running", "answered") for state, _, repeat in rows)

    async def pending(self, tenant: str, id: str | None = None) -> list[Entry]:
        """Those that wait for someone, or just the one with this id."""
        rows = await self._store.all(
            f"SELECT {_COLUMNS} FROM intents WHERE pending IS NOT NULL AND state = 'pending'"
            f" AND tenant = $1 AND expires > $2 {'AND id = $3' if id is not None else ''}"
            " ORDER BY expires",
            tenant,
            self._clock.now(),
            *([id] if id is not None else []),
        )
        return [_entry(row) for row in rows]

    async def ask(
        self, key: str, pending: Pending, previous: Entry | None, *, seconds: float, most: int
    ) -> Intent:
        request = pending.request
        intent = Intent(request.task, key, request.reservation)
        async with self._store.transaction() as queries:
            await lock(queries, pending.task)
            waiting = await queries.all(
                "SELECT 1 FROM tasks JOIN intents ON intents.task = tasks.id WHERE root = $1"
                " AND tasks.state = 'live' AND (tasks.id != $2 OR key != $3)"
                " AND pending IS NOT NULL AND intents.state = 'pending' AND expires > $4",
                pending.task.root,
                request.task,
                key,
                self._clock.now(),
            )
            if len(waiting) >= most:
                raise Refused(
                    "approval.too_many",
                    f"This call needs approval, and {most} of the task's already wait for it.",
                    "An approver can answer them with `narrows pending`.",
                )
            await self._claim(
                queries, request.tenant, intent, previous, "pending", seconds, pending
            )
        return intent

    async def run(
        self, queries: Queries, tenant: str, intent: Intent, previous: Entry | None, seconds: float
    ) -> None:
        """Leaving "pending" is what spends its approvals."""
        await self._claim(queries, tenant, intent, previous, "running", seconds, None)
        if previous:
            await queries.one("DELETE FROM approvals WHERE intent = $1", previous.intent.id)

    async def reject(self, intent: Intent) -> bool:
        async with self._store.transaction(durable=True) as queries:
            return await self._move(queries, intent, "pending", "state = 'rejected'")

    async def join(self, intent: Intent) -> None:
        await self._move(self._store, intent, "running", "joined = 1")

    async def answer(self, intent: Intent, reply: Reply, *, deliverable: bool) -> None:
        """Keeps the reply if anyone but a present caller is to have it."""
        found = await self._store.one(
            "SELECT joined FROM intents WHERE task = $1 AND key = $2", intent.task, intent.key
        )
        if not deliverable or (found and found[0]):
            await self._move(
                self._store,
                intent,
                "running",
                "state = 'answered', reply = $5, expires = $6",
                msgspec.json.encode(reply).decode(),
                self._clock.now() + _KEEP_REPLY,
            )

    async def delivered(self, intent: Intent) -> None:
        change = "state = 'delivered', repeat = 0, expires = $5"
        if not await self.forget(intent, "running"):
            await self._move(self._store, intent, "answered", change, self._clock.now() + _LINGER)

    async def lose(self, intent: Intent) -> None:
        await self._move(self._store, intent, "running", "state = 'unknown', repeat = 1")

    async def withdraw(self, intent: Intent) -> None:
        """It was never sent, which says nothing new about an earlier one."""
        await self._store.one(
            "DELETE FROM intents WHERE task = $1 AND key = $2 AND id = $3 AND repeat = 0",
            *msgspec.structs.astuple(intent),
        )
        await self.lose(intent)
        self.wake(intent.id)

    async def forget(self, intent: Intent, state: State) -> bool:
        found = await self._store.one(
            "DELETE FROM intents WHERE task = $1 AND key = $2 AND id = $3 AND state = $4"
            " RETURNING id",
            *msgspec.structs.astuple(intent),
            state,
        )
        self.wake(intent.id)
        return found is not None

    async def reply(self, intent: Intent) -> Reply | None:
        row = await self._store.one(
            "SELECT reply FROM intents WHERE task = $1 AND key = $2 AND id = $3",
            *msgspec.structs.astuple(intent),
        )
        return msgspec.json.decode(row[0], type=Reply) if row and row[0] else None

    async def void(self, tenant: str) -> None:
        """Ends all that is pending, and with it every approval not yet used."""
        async with self._store.transaction(durable=True) as queries:
            rows = await queries.all(
                "UPDATE intents SET expires = 0 WHERE pending IS NOT NULL AND state = 'pending'"
                " AND $1 IN (tenant, '*') RETURNING id",
                tenant,
            )
        for (id,) in rows:
            self.wake(id)

    async def recover(self) -> None:
        """For a kernel that is alone on its store: what was running when it died is unknown."""
        await self._store.one(
            "UPDATE intents SET state = 'unknown', repeat = 1 WHERE state = 'running'"
        )

    async def tidy(self) -> None:
        """Arguments and replies are kept no longer than they can be used."""
        now = self._clock.now()
        await self._store.one(
            "UPDATE intents SET state = 'unknown', repeat = 1, pending = NULL, reply = NULL"
            " WHERE state != 'unknown' AND expires < $1"
            " AND (repeat = 1 OR state IN ('running', 'answered'))",
            now - _LINGER,
        )
        await self._store.one(
            "DELETE FROM intents WHERE state != 'unknown' AND expires < $1"
            " AND repeat = 0 AND state IN ('pending', 'rejected', 'delivered')",
            now - _LINGER,
        )

    async def changed(self, id: str, seconds: float) -> bool:
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        waiters = self._waiters.setdefault(id, set())
        waiters.add(waiter)
        try:
            await asyncio.wait([waiter], timeout=seconds)
            return waiter.done()
        finally:
            waiters.discard(waiter)
            if not waiters:
                self._waiters.pop(id, None)

    def wake(self, id: str | None = None) -> None:
        """Has the calls that wait on one intent, or on any, look again."""
        for each in list(self._waiters) if id is None else [id]:
            for waiter in self._waiters.get(each, ()):
                if not waiter.done():
                    waiter.set_result(None)

    async def _claim(
        self,
        queries: Queries,
        tenant: str,
        intent: Intent,
        previous: Entry | None,
        state: State,
        seconds: float,
        pending: Pending | None,
    ) -> None:
        now = self._clock.now()
        values = (
            *msgspec.structs.astuple(intent),
            state,
            now + seconds,
            int(bool(previous and previous.repeat)),
            msgspec.json.encode(pending).decode() if pending else None,
        )
        if previous is None:
            claimed = await queries.one(
                "INSERT INTO intents (task, key, id, state, expires, repeat, pending, tenant)"
                " VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING RETURNING id",
                *values,
                tenant,
            )
        else:  # only the very row that was read, and an approved one only while it is in date
            claimed = await queries.one(
                "UPDATE intents SET id = $3, state = $4, expires = $5, repeat = $6, pending = $7,"
                " joined = 0, reply = NULL WHERE task = $1 AND key = $2 AND id = $8"
                " AND expires = $9 AND (id != $3 OR (state = 'pending' AND expires > $10))"
                " RETURNING id",
                *values,
                previous.intent.id,
                previous.expires,
                now,
            )
        if not claimed:
            raise raced()

    async def _move(
        self, queries: Queries, intent: Intent, state: State, change: str, *values: str | float
    ) -> bool:
        moved = await queries.one(
            f"UPDATE intents SET {change}"
            " WHERE task = $1 AND key = $2 AND id = $3 AND state = $4 RETURNING id",
            *msgspec.structs.astuple(intent),
            state,
            *values,
        )
        self.wake(intent.id)
        return moved is not None


def rejected() -> Refused:
    return Refused("approval.rejected", "An approver rejected this call.")


def raced() -> Refused:
    return Refused("request.raced", "The same call is being decided.", "Send it again.")


def _entry(row: Row) -> Entry:
    task, key, id, state, expires, repeat, pending = row
    shown = pending and msgspec.json.decode(pending, type=Pending)
    return Entry(Intent(task, key, id), state, expires, bool(repeat), shown)
