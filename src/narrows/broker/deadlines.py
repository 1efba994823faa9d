"""I4, I6: setting the clock back gives no task, approval or credential more time.

The kernel's clock runs on as it was, until every stored deadline has been moved back as well.
"""

import logging

from narrows.store.database import Store
from narrows.wire.clock import Clock

logger = logging.getLogger(__name__)

_NOTICED_SECONDS = 2
# What is kept to refuse a replay is not here, and so is kept for longer.
_DEADLINES = (
    ("tasks", "renewed"),
    ("intents", "expires"),
    ("approvals", "expires"),
    ("ceremonies", "expires"),
    ("passes", "expires"),
    ("task_credentials", "expires"),
    ("tickets", "expires"),
)
_SEEN = "INSERT INTO clock VALUES (1, $1) ON CONFLICT (id) DO UPDATE SET seen = $1"


async def resume(store: Store, clock: Clock) -> None:
    """The clock may have been set back while no kernel ran."""
    (seen,) = await store.one("SELECT seen FROM clock") or (0,)
    clock.hold(seen)


async def follow(store: Store, clock: Clock) -> None:
    """Only a kernel that is alone on its store can tell that all its deadlines are by one clock."""
    if store.shared:
        return
    if (lead := clock.lead()) < _NOTICED_SECONDS:
        await store.one(_SEEN, clock.now())
        return
    async with store.transaction(durable=True) as queries:
        for table, column in _DEADLINES:
            await queries.one(f"UPDATE {table} SET {column} = {column} - $1", lead)
        await queries.one(_SEEN, clock.now() - lead)
    clock.give_up(lead)
    logger.warning("the clock was set back by %d seconds, and every deadline with it", lead)
