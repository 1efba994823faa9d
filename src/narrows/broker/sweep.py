"""Removes what the broker keeps of tasks that are long over. Their records stay in the log."""

import asyncio

from narrows.broker.broker import Broker

RENEWABLE_SECONDS = 7 * 86_400  # after a task's minutes are over; then it is ended
KEPT_SECONDS = 30 * 86_400  # after it is closed, so that its effects can still be undone

_OF_A_TASK = (
    ("undone", "effect IN (SELECT id FROM effects WHERE task = $1)"),
    *((table, "task = $1") for table in ("effects", "meters", "created", "standing", "intents")),
    *((table, "task = $1") for table in ("handles", "slots", "closed")),
    *((table, "root = $1") for table in ("held", "suspicion")),
    ("tasks", "id = $1"),
)


async def sweep(broker: Broker) -> None:
    """A task that clients share stays whatever its state, or reconnecting would get a new one."""
    store, now = broker.store, broker.clock.now()
    query = "SELECT tenant, id FROM tasks WHERE state = 'live' AND share IS NULL AND renewed < $1"
    for tenant, id in await store.all(query, lapsed := now - RENEWABLE_SECONDS):
        entry = await broker.tasks.get(tenant, id)
        if entry.issued and entry.renewed + entry.issued.budget.seconds < lapsed:
            await broker.end(tenant, id)
        await asyncio.sleep(0)  # calls go on meanwhile

    query = "SELECT id FROM closed JOIN tasks ON id = closed.task WHERE time < $1 AND share IS NULL"
    for (id,) in await store.all(query, now - KEPT_SECONDS):
        async with store.transaction() as queries:
            for table, its_own in _OF_A_TASK:
                await queries.one(f"DELETE FROM {table} WHERE {its_own}", id)
        await asyncio.sleep(0)

    for table in ("approvals", "attestations"):
        await store.one(
            f"DELETE FROM {table}"
            " WHERE intent NOT IN (SELECT id FROM intents WHERE pending IS NOT NULL)"
        )
