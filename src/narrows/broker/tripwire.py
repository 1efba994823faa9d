"""What the broker remembers against a task: its refusals, and the injections that it has read.

Both are kept in the store, so no decision reads the log, and all gateways add to one count.
"""

from typing import TYPE_CHECKING

from narrows.audit.record import Record
from narrows.contract.task import Task

if TYPE_CHECKING:
    from narrows.broker.broker import Broker

# These are no doing of the task's: the kernel or a server is unwell, or it is already halted.
_BLAMELESS = (
    *("kernel.", "store.", "lease.", "bundle.", "signature.", "server.", "secret.", "sandbox."),
    *("screening.failed", "screening.unavailable", "network.unreachable", "rate.tenant"),
    *("stopped", "suspended", "revoked.", "task."),
)


class Tripwire:
    def __init__(self, broker: "Broker") -> None:
        self._broker, self._store = broker, broker.store

    async def count(self, task: Task, code: str) -> None:
        """I2: it counts against each ancestor too, so delegating buys no more attempts."""
        if code.startswith(_BLAMELESS):
            return
        for id in (*task.ancestors, task.id):
            each = (await self._broker.tasks.get(task.tenant, id)).task
            if (most := (await self._broker.authority(each)).grant.tripwire) is None:
                continue
            [(refusals,)] = await self._store.all(
                "INSERT INTO meters VALUES ($1, 'refusals', 1) ON CONFLICT (task, meter)"
                " DO UPDATE SET used = meters.used + 1 RETURNING used",
                id,
            )
            if refusals >= most:
                await self._suspend(each, refusals)

    async def reset(self, tenant: str, id: str) -> None:
        """Renewing has emptied the task's meters, and the count with them."""
        if await self._broker.revocations.lift(tenant, f"suspended:{id}"):
            await self._broker.changed(tenant)

    async def suspect(self, task: Task, score: int) -> int:
        """It never falls, since the agent may remember what it read."""
        [(highest,)] = await self._store.all(
            "INSERT INTO suspicion VALUES ($1, $2) ON CONFLICT (root) DO UPDATE SET score ="
            " CASE WHEN suspicion.score > $2 THEN suspicion.score ELSE $2 END RETURNING score",
            task.root,
            score,
        )
        return int(highest)

    async def tidy(self) -> None:
        """A task that is over is refused as such."""
        await self._store.one(
            "DELETE FROM revocations WHERE name LIKE 'suspended:%' AND NOT EXISTS"
            " (SELECT 1 FROM tasks WHERE id = substr(name, 11) AND state = 'live')"
        )

    async def _suspend(self, task: Task, refusals: int) -> None:
        """I5: through the one deny-list, so it reaches every point and resource."""
        async with self._store.transaction(durable=True) as queries:
            new = await queries.one(
                "INSERT INTO revocations VALUES ($1, $2, NULL)"
                " ON CONFLICT DO NOTHING RETURNING name",
                task.tenant,
                f"suspended:{task.id}",
            )
        if new:
            await self._broker.changed(task.tenant)
            reason = f"The task {task.id} is suspended after {refusals} refusals."
            await self._broker.log.write(
                Record(
                    tenant=task.tenant, kind="alert", task=task.id, code="tripwire", reason=reason
                )
            )
