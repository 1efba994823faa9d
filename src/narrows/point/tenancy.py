"""What a point knows of one tenant without asking: the lease, the bundle, each task's authority."""

from msgspec import Struct

from narrows.contract.decide import Facts, decide, needs_broker
from narrows.contract.lease import Health, Lease, require_health, require_unrevoked
from narrows.contract.refusal import Refused
from narrows.contract.task import Authority, Task
from narrows.contract.trusted import TrustedBundle
from narrows.wire.bundles import Bundles
from narrows.wire.clock import Clock
from narrows.wire.keeper import LeaseKeeper
from narrows.wire.roles import Broker, Proposal, Ruling

_MAX_VIEWS = 20_000
_MAX_SLICE = 32


class View(Struct, frozen=True):
    """What one task may do now. It is replaced when the bundle is."""

    bundle: TrustedBundle
    authority: Authority
    until: float
    slices: dict[str, tuple[int, float]] = {}  # by meter: what is left of one, and until when
    drawing: set[str] = set()  # the meters of which a slice has been asked for
    _visits: dict[str, bool] = {}
    _lookups: dict[str, bool] = {}

    def rule(self, proposal: Proposal, classes: frozenset[str], now: float) -> Ruling:
        """Decides with no fact from the broker, for a task that holds `classes`."""
        task, call = proposal.task, proposal.call
        request = self.bundle.request(
            task, proposal.action, call.arguments, proposal.reservation, {}
        )
        facts = Facts(
            task=task,
            authority=self.authority,
            call=call,
            health=proposal.health,
            classes=classes,
            scores=proposal.scores,
        )
        return Ruling(decision=decide(request, self.bundle, facts, now), hash=request.hash)

    def looks_up(self, action: str) -> bool:
        if action not in self._lookups:
            implicit = any(a.lookup for a in self.bundle.tools[action].arguments.values())
            self._lookups[action] = implicit or bool(self.authority.grant.sources(action))
        return self._lookups[action]

    def needs_broker(self, action: str) -> bool:
        if action not in self._visits:
            self._visits[action] = needs_broker(self.bundle, self.authority.grant, action)
        return self._visits[action]


class Tenancy:
    def __init__(
        self, keeper: LeaseKeeper, broker: Broker, bundles: Bundles, clock: Clock, remote: bool
    ) -> None:
        self.keeper, self._broker, self._bundles, self._clock = keeper, broker, bundles, clock
        self._remote = remote
        self._views: dict[str, View] = {}

    async def lease(self) -> Lease:
        """One that is good for R0 at least."""
        if self.keeper.health() != Health.HEALTHY and not self.keeper.just_tried():
            await self.keeper.renew()
        if self.keeper.lease is None or self.keeper.health() not in (Health.HEALTHY, Health.GRACE):
            raise self.keeper.trouble or Refused("kernel.lease_expired", "The lease has run out.")
        return self.keeper.lease

    def admit(self, names: tuple[str, ...]) -> None:
        """I5: raises if the lease in hand no longer covers a call that depends on `names`."""
        require_health(self.keeper.health(), "R0")
        require_unrevoked(self.keeper.lease.denied if self.keeper.lease else frozenset(), names)

    async def refused(self, task: Task, code: str) -> None:
        """Only a grant with a trip-wire costs a visit to the broker."""
        if (view := self._views.get(task.id)) and view.authority.grant.tripwire:
            await self._broker.refused(task, code)

    async def charge(self, task: Task, view: View, meter: str) -> None:
        """I6: a remote point draws a slice in advance, so it stays bounded when it is cut off.

        What it has not used when the bundle changes, or it dies, counts as spent.
        """
        left, until = view.slices.get(meter, (0, 0))
        if left and self._clock.steady() >= until:
            until = await self._draw(task, view, meter, 0)
            left, _ = view.slices[meter]
        if left:
            view.slices[meter] = left - 1, until
            return
        size = min(_MAX_SLICE, (view.authority.grant.budget.limit(meter) or 0) // 50)
        if self._remote and size > 1 and meter not in view.drawing:
            view.drawing.add(meter)
            try:
                view.slices[meter] = size - 1, await self._draw(task, view, meter, size)
                return
            except Refused as refusal:
                if refusal.code != f"budget.{meter}":  # else the rest goes one at a time
                    raise
            finally:
                view.drawing.discard(meter)
        await self._broker.charge(task, meter, 1)

    async def _draw(self, task: Task, view: View, meter: str, amount: int) -> float:
        """Until when a slice is good. I5: no longer than a lease, whatever deny-lists then say."""
        asked, timing = self._clock.steady(), view.bundle.timing
        seconds = await self._broker.charge(task, meter, amount)
        return asked + min(seconds, timing.token, timing.lease + timing.grace)

    async def view(self, task: Task) -> View:
        lease, now = await self.lease(), self._clock.steady()
        view = self._views.get(task.id)
        if view is None or view.bundle.version < lease.bundle or now >= view.until:
            authority = await self._broker.authority(task, lease.bundle)
            if authority.bundle < lease.bundle:
                raise Refused("lease.rollback", "The broker answers from an older bundle.")
            bundle = await self._bundles.version(task.tenant, authority.bundle)
            if len(self._views) > _MAX_VIEWS:
                self._views.clear()
            slices = view.slices if view and view.bundle.version == bundle.version else {}
            view = self._views[task.id] = View(bundle, authority, now + lease.timing.token, slices)
        return view
