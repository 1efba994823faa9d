"""I5: what control last said is in force, and how long ago the broker asked."""

from msgspec import Struct

from narrows.contract.lease import Health, require_health
from narrows.contract.refusal import Refused
from narrows.contract.trusted import TrustedBundle
from narrows.wire.bundles import Bundles
from narrows.wire.clock import Clock
from narrows.wire.roles import Unreachable


class Statement(Struct):
    bundle: TrustedBundle
    asked: float
    due: float  # when to ask again


class Statements:
    def __init__(self, bundles: Bundles, clock: Clock) -> None:
        self._bundles, self._clock = bundles, clock
        self._last: dict[str, Statement] = {}

    async def current(self, tenant: str) -> TrustedBundle:
        """Nobody is admitted, and nothing issued, on a bundle that no lease could still cover."""
        statement = await self.recent(tenant)
        timing = statement.bundle.timing
        if self._clock.steady() - statement.asked >= timing.lease + timing.grace:
            require_health(Health.EXPIRED, "R0")
        return statement.bundle

    async def recent(self, tenant: str, *, at_least: int = 0) -> Statement:
        """If control cannot be reached, the last one stands, and leases age with it."""
        last = self._last.get(tenant)
        if last and self._clock.steady() < last.due and last.bundle.version >= at_least:
            return last
        if last is None:
            return await self._ask(tenant)
        try:
            return await self._ask(tenant)
        except Refused as refusal:  # leases still have to carry the deny-list with that key on it
            if not isinstance(refusal, Unreachable) and refusal.code != "revoked.key":
                raise
        last.due = self._clock.steady() + last.bundle.timing.lease / 16
        return last

    async def confirm(self, bundle: TrustedBundle) -> None:
        """R2 never runs on what control said earlier."""
        try:
            if (await self._ask(bundle.tenant)).bundle.version != bundle.version:
                raise changed()
        except Unreachable:
            require_health(Health.CONTROL_UNREACHABLE, "R2")

    def doubt(self, tenant: str) -> None:
        for name, statement in self._last.items():
            if tenant in (name, "*"):
                statement.due = 0

    async def _ask(self, tenant: str) -> Statement:
        asked = self._clock.steady()
        bundle = await self._bundles.current(tenant)
        statement = Statement(bundle, asked, asked + bundle.timing.lease / 8)
        if tenant not in self._last or self._last[tenant].asked <= asked:
            self._last[tenant] = statement
        return statement


def changed() -> Refused:
    return Refused("bundle.changed", "The config has just changed.", "Send the call again.")
