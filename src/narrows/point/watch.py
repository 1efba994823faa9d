"""I5: keeps each tenant's lease fresh, and cuts the calls that it no longer covers."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path

from narrows.contract.decide import Allow, Deny
from narrows.contract.refusal import Refused
from narrows.point.flights import Flight, Flights
from narrows.point.screens import Screens
from narrows.point.tenancy import Tenancy
from narrows.wire.background import Background
from narrows.wire.bundles import Bundles
from narrows.wire.clock import Clock
from narrows.wire.keeper import LeaseKeeper
from narrows.wire.roles import Broker

logger = logging.getLogger(__name__)


class Watch:
    def __init__(
        self,
        broker: Broker,
        bundles: Bundles,
        floors: Path,
        clock: Clock,
        remote: bool,
        roots: frozenset[str],
    ) -> None:
        self._broker, self._bundles, self._floors, self._clock = broker, bundles, floors, clock
        self._remote, self._roots = remote, roots
        self._tenancies: dict[str, Tenancy] = {}
        self._background = Background(
            lambda error: logger.warning("work in the background failed: %s", error)
        )
        self.spawn = self._background.spawn
        self.flights = Flights()
        self.screens = Screens(broker)
        self.on_lease: list[Callable[[str], None]] = []  # told the tenant, after each renewal

    def tenancy(self, tenant: str) -> Tenancy:
        if tenant not in self._tenancies:
            keeper = LeaseKeeper(
                self._broker, tenant, self._floors / tenant, self._clock, self._roots
            )
            self._tenancies[tenant] = Tenancy(
                keeper, self._broker, self._bundles, self._clock, self._remote
            )
            news = self._broker.news if self._remote else None  # a local broker calls `refresh`
            self.spawn(keeper.keep(partial(self._review, tenant), news))
        return self._tenancies[tenant]

    async def refresh(self, tenant: str) -> None:
        """Takes a new lease at once, for one tenant or for "*"."""
        for name, tenancy in list(self._tenancies.items()):
            if tenant in (name, "*"):
                await tenancy.keeper.renew()
                await self._review(name)

    async def cut_uncleared(self) -> None:
        """I3: what stays open is decided again when its task's classes or bundle change."""
        for flight in self.flights:
            if flight.classes is not None and flight.stays_open:
                try:
                    await self._require_cleared(flight, flight.classes)
                except Refused as refusal:
                    flight.cut(refusal)

    async def close(self) -> None:
        await self._background.cancel()
        await self.screens.close()

    async def _review(self, tenant: str) -> None:
        for flight in self.flights:
            if flight.proposal.task.tenant == tenant:
                try:
                    self._tenancies[tenant].admit(flight.names)
                except Refused as refusal:
                    flight.cut(refusal)
        await self.cut_uncleared()
        for listener in self.on_lease:
            listener(tenant)

    async def _require_cleared(self, flight: Flight, began_with: frozenset[str]) -> None:
        """It may rest on approvals, which cover what it needed when it began and no more."""
        proposal, now = flight.proposal, self._clock.now()
        view = await (tenancy := self.tenancy(proposal.task.tenant)).view(proposal.task)
        tenancy.admit(view.bundle.revocable)  # I5: it now rests on this bundle
        decision = view.rule(proposal, await self._broker.at_stake(proposal), now).decision
        if isinstance(decision, Allow):
            return
        if (
            isinstance(decision, Deny)
            or decision != flight.view.rule(proposal, began_with, now).decision
        ):
            raise Refused("flow.cut", "This connection is no longer cleared.")
