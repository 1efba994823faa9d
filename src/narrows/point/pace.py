"""How fast calls may come, and how many may wait, so that no task or tenant starves another.

A task counts together with its whole tree: delegating buys no more.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.wire.clock import Clock

BURST_SECONDS = 10
MAX_WAITING = 256
_SLOW_DOWN = "Slow down, and send it again."


class Rates(Struct, frozen=True):
    """In calls a second, at one point."""

    task: int = 5000
    tenant: int = 10_000


class Pace:
    def __init__(self, clock: Clock) -> None:
        self._clock, self.rates = clock, Rates()
        # When the calls so far would be over, had they come at the rate. A past time is as none.
        self._tasks: dict[str, float] = {}
        self._tenants: dict[str, float] = {}
        self._cleared = 0.0
        self._waiting: Counter[str] = Counter()

    def admit(self, task: Task) -> None:
        """A refused call counts for nothing, so a task that floods takes only its own share."""
        now, rates, root = self._clock.steady(), self.rates, task.root
        own = max(self._tasks.get(root, 0), now) + 1 / rates.task
        if own > now + BURST_SECONDS:
            raise Refused("rate.task", f"A task may make {rates.task} calls a second.", _SLOW_DOWN)
        shared = max(self._tenants.get(task.tenant, 0), now) + 1 / rates.tenant
        if shared > now + BURST_SECONDS:
            reason = f"All tasks together may make {rates.tenant} calls a second."
            raise Refused("rate.tenant", reason, _SLOW_DOWN)
        self._tasks[root], self._tenants[task.tenant] = own, shared
        if now > self._cleared + BURST_SECONDS:
            self._tasks, self._cleared = {id: t for id, t in self._tasks.items() if t > now}, now

    @contextmanager
    def waiting(self, task: Task) -> Iterator[None]:
        """For an approval, or for the call that it repeats. It holds no concurrency meanwhile."""
        if self._waiting[task.root] >= MAX_WAITING:
            reason = f"{MAX_WAITING} of the task's calls are already waiting."
            raise Refused("rate.waiting", reason, "Send it again when some are answered.")
        self._waiting[task.root] += 1
        try:
            yield
        finally:
            self._waiting[task.root] -= 1
            if not self._waiting[task.root]:
                del self._waiting[task.root]
