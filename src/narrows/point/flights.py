"""The calls that are under way: they hold concurrency (I6), and a revocation cuts them (I5)."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from narrows.contract.grant import busy
from narrows.contract.manifest import Server, Tool
from narrows.contract.refusal import Refused
from narrows.point.tenancy import View
from narrows.wire.roles import Proposal

_ANSWERED = ("sampling/createMessage", "elicitation/create", "roots/list")


@dataclass(slots=True, eq=False)
class Flight:
    proposal: Proposal
    view: View
    names: tuple[str, ...]  # revoking any of them ends it
    decided_here: bool = False
    classes: frozenset[str] | None = None  # those that it was allowed with, once it is
    deadline: asyncio.Timeout | None = None  # set while it can be cut
    cut_by: Refused | None = None

    @property
    def tool(self) -> Tool:
        return self.view.bundle.tools[self.proposal.action]

    @property
    def server(self) -> Server:
        return self.view.bundle.servers[self.tool.server]

    @property
    def stays_open(self) -> bool:
        """The agent can still put data in it after it is allowed: a connection, or an answer."""
        return self.server.protocol == "egress" or self.tool.name in _ANSWERED

    def cut(self, why: Refused) -> None:
        """If it cannot be cut, it is not sent, or its result is withheld."""
        self.cut_by = self.cut_by or why
        if self.deadline and not self.deadline.expired():
            self.deadline.reschedule(0)


class Flights:
    def __init__(self) -> None:
        self._flights: set[Flight] = set()
        self._running: Counter[str] = Counter()  # by task, with those of its descendants

    def __iter__(self) -> Iterator[Flight]:
        return iter(list(self._flights))

    def __len__(self) -> int:
        return len(self._flights)

    def board(self, flight: Flight) -> None:
        slots = _slots(flight)
        for task, most in slots.items():
            if self._running[task] >= most:
                raise busy(most)
        for task in slots:
            self._running[task] += 1
        self._flights.add(flight)

    def land(self, flight: Flight) -> None:
        self._flights.remove(flight)
        for task in _slots(flight):
            self._running[task] -= 1
            if not self._running[task]:
                del self._running[task]


def _slots(flight: Flight) -> dict[str, int]:
    """Egress is bounded by its own meters, and by the sandbox's limit on descriptors."""
    return flight.view.authority.slots if flight.tool.meter == "calls" else {}
