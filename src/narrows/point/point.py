"""An enforcement point. Every call of every protocol takes the path in `Point.call`."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from narrows.audit.log import Log
from narrows.contract.canonical import Object
from narrows.contract.decide import Allow, Deny, Escalate, not_granted
from narrows.contract.manifest import Errand
from narrows.contract.prepare import prepare
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.point import evidence
from narrows.point.dispatch import Broken, Dispatch, Receipt
from narrows.point.expansion import expand
from narrows.point.flights import Flight
from narrows.point.lookups import look_up
from narrows.point.pace import Pace
from narrows.point.tenancy import View
from narrows.point.watch import Watch
from narrows.wire.bundles import Bundles
from narrows.wire.clock import Clock
from narrows.wire.places import place_of
from narrows.wire.roles import (
    Broker,
    How,
    Origin,
    Proposal,
    Ruling,
)
from narrows.wire.upstream import Cleared, Forward, Reply, Upstream

logger = logging.getLogger(__name__)


class Point:
    def __init__(
        self,
        broker: Broker,
        bundles: Bundles,
        log: Log,
        floors: Path,
        clock: Clock,
        *,
        remote: bool = False,
        roots: frozenset[str] = frozenset(),
    ):
        self.broker, self._log, self._clock = broker, log, clock
        self._watch = watch = Watch(broker, bundles, floors, clock, remote, roots)
        self._dispatch = Dispatch(broker, log, watch)
        self.tenancy, self.refresh = watch.tenancy, watch.refresh
        self.flights, self.on_lease = watch.flights, watch.on_lease
        self.screens, self.pace = watch.screens, Pace(clock)
        self.upstreams: dict[str, Upstream] = {}  # by protocol
        self.approval_link: Callable[[str, str], Awaitable[str]] | None = None  # tenant, request

    async def view(self, task: Task) -> View:
        return await self.tenancy(task.tenant).view(task)

    async def call(
        self,
        task: Task,
        action: str,
        arguments: Object,
        forward: Forward | None = None,
        *,
        reserve: Mapping[str, int] | None = None,
        gone: Callable[[], bool] = bool,
        receipt: Receipt | None = None,
        wait: bool = True,
        errand: How | None = None,
    ) -> Reply:
        """The server's reply, or `Refused` with the id of its record.

        `forward` carries the call out; by default the upstream of the server's protocol does.
        `reserve` is the most that the call can use of other meters. `gone` says whether the
        caller has left, so that an effect's reply is kept for its retry, and `receipt` when it
        has read one. With `wait`, an escalation waits for a while. No adapter passes `errand`.
        """
        tenancy, paid, patience = self.tenancy(task.tenant), False, None
        try:
            # 1. Charge first, so that refused and malformed calls are not free.
            if not errand:
                self.pace.admit(task)
            view = await tenancy.view(task)
            tenancy.admit(task.names)
            tool = view.bundle.tools.get(action)
            await tenancy.charge(task, view, tool.meter if tool else "calls")
            paid = True
            if last := self._dispatch.unacknowledged.get(task.id):
                await asyncio.wait([last])  # or this call could pass for a repeat of that one
            while True:
                # 2, 3. Check and prepare. After a wait, all of it is done afresh.
                proposal = await self._prepare(view, task, action, arguments, reserve, errand)
                names = (*task.names, *view.bundle.names(view.bundle.tools[action]))
                tenancy.admit(names)
                self.flights.board(flight := Flight(proposal, view, names))
                try:
                    # 4. Decide.
                    ruling = self._decide_here(flight) or await self.broker.authorize(proposal)
                    if isinstance(ruling.decision, Allow) and not ruling.joined:
                        # 5, 6, 7. Record, forward and settle.
                        return await self._dispatch.carry_out(
                            flight, ruling, forward or self.forward, gone, receipt
                        )
                finally:
                    self.flights.land(flight)

                if patience is None:
                    seconds = view.bundle.approvals.wait_seconds if wait and not errand else 0
                    patience = self._clock.steady() + seconds
                if reply := await self._hold(flight, ruling, patience - self._clock.steady()):
                    tenancy.admit(names)
                    if ruling.intent and not gone():
                        self._dispatch.hand_over(ruling.intent, receipt)
                    return reply
                view = await tenancy.view(task)
        except Broken as broken:
            raise await self._mend(flight, broken) from None
        except Refused as refusal:
            raise await self._record(task, action, refusal, paid) from None
        except Exception as error:  # I0: whatever went wrong, the call does not go on
            logger.exception("a call to %r failed", action[:200])
            failure = Refused("kernel.error", f"The kernel failed: {type(error).__name__}.")
            raise await self._record(task, action, failure, paid) from error

    async def refuse(
        self, task: Task, action: str, refusal: Refused, *, paid: bool = False
    ) -> Refused:
        """Charges for, and records, a request that an adapter could not even read."""
        try:
            tool = (await self.view(task)).bundle.tools.get(action)
            if not paid:
                self.pace.admit(task)
                await self.broker.charge(task, tool.meter if tool else "calls", 1)
        except Refused:
            return await self._record(task, action, refusal, paid=False)
        return await self._record(task, action, refusal, paid=True)

    async def forward(self, cleared: Cleared) -> Reply:
        return await self.upstreams[cleared.server.protocol].forward(cleared)

    async def errand(self, task: Task, action: str, arguments: Object, how: How = "fixed") -> Reply:
        """A call that the bundle has the kernel make for a task, on the same path."""
        return await self.call(task, action, arguments, errand=how)

    async def close(self) -> None:
        await self._watch.close()
        for upstream in self.upstreams.values():
            await upstream.close()

    async def _prepare(
        self,
        view: View,
        task: Task,
        action: str,
        arguments: Object,
        reserve: Mapping[str, int] | None,
        errand: How | None,
    ) -> Proposal:
        bundle = view.bundle
        granted = action in (bundle.tools if errand else view.authority.grant.permits)
        origins: dict[str, Origin] = {}
        looked_up: dict[str, str] = {}
        try:
            if (tool := bundle.tools.get(action)) is None:
                raise not_granted(action)
            if granted and not errand and not bundle.servers[tool.server].streams:
                arguments, origins = await expand(self.broker, task, arguments)
            arguments = bundle.check_schema(action, arguments)
            place = place_of(bundle.servers[tool.server], bundle.folder)
            call = prepare(tool, arguments, place)
        except Refused as refusal:
            raise refusal if granted else not_granted(action) from None
        if granted and not errand and view.looks_up(action):
            call, looked_up = await look_up(partial(self.errand, task), view, action, call, place)
        screened = granted and bundle.scores and bundle.policy(action).scores
        scores = await self.screens.call(bundle, task, action, call) if screened else {}
        return Proposal(
            task=task,
            bundle=bundle.version,
            health=self.tenancy(task.tenant).keeper.health(),
            action=action,
            call=call,
            reservation=os.urandom(8).hex(),
            reserve=dict(reserve or {}),
            looked_up=looked_up,
            origins=origins,
            scores=scores,
            errand=errand,
        )

    def _decide_here(self, flight: Flight) -> Ruling | None:
        """R0: a call that is allowed even if the task holds all that it ever could."""
        proposal, view = flight.proposal, flight.view
        if proposal.errand or proposal.reserve or view.needs_broker(proposal.action):
            return None
        ruling = view.rule(proposal, view.authority.could_hold, self._clock.now())
        flight.decided_here = ruling.decision == Allow("R0")
        return ruling if flight.decided_here else None

    async def _hold(self, flight: Flight, ruling: Ruling, patience: float) -> Reply | None:
        """For a call that is not to be sent: raises, or waits until there is news of it."""
        proposal, decision = flight.proposal, ruling.decision
        record = evidence.decided(proposal, ruling, flight.tool)
        sameness = (record.task, record.action, record.code, record.targets, ruling.intent)
        id = await self._log.write_refusal(record, sameness)
        if isinstance(decision, Deny) or ruling.intent is None:
            raise Refused(record.code, record.reason, getattr(decision, "remedy", ""), id=id)
        if isinstance(decision, Escalate) and (patience <= 0 or not ruling.waitable):
            tenant = proposal.task.tenant
            link = await self.approval_link(tenant, ruling.intent.id) if self.approval_link else ""
            raise evidence.escalated(proposal, ruling, decision.unmet, link).recorded(id)
        with self.pace.waiting(proposal.task):
            if not ruling.joined:
                return await self.broker.wait(ruling.intent, ruling.heard, patience)
            reply = await self.broker.wait(ruling.intent, 0, flight.server.timeout_seconds)
        # A repeat never becomes a second send, whatever becomes of the call that it joined.
        if reply is None:
            reason = "The same call was already under way, and its reply is not to be had."
            raise Refused("request.joined", reason, "Check whether it took effect.", id=id)
        if refusal := await self.screens.result(flight, reply):
            raise refusal
        return reply

    async def _mend(self, flight: Flight, broken: Broken) -> Refused:
        """Undoes an effect that is not what was allowed, where the manifest says how."""
        proposal, undo, remedy = flight.proposal, flight.tool.undo, "A person has to check it."
        if (
            isinstance(undo, Errand)
            and not proposal.errand
            and (call := undo.undoing(proposal.call.arguments, broken.reply.data))
        ):
            with suppress(Refused):
                if not (await self.errand(proposal.task, call.action, call.arguments)).failed:
                    remedy = f"It was undone with {call.action}."
                    await self._log.write(
                        evidence.undid(proposal.task, proposal.action, broken.id, "undone")
                    )
        return Refused(broken.code, broken.reason, remedy, id=broken.id)

    async def _record(self, task: Task, action: str, refusal: Refused, paid: bool) -> Refused:
        """A task that no longer pays for its calls cannot fill the log with different ones."""
        if not refusal.id:
            record = evidence.refused(task, action, refusal)
            sameness = (task.id, refusal.code, paid and (record.action, record.reason))
            with suppress(Refused):  # it is refused all the same
                refusal = refusal.recorded(await self._log.write_refusal(record, sameness))
        with suppress(Refused):
            await self.tenancy(task.tenant).refused(task, refusal.code)
        return refusal
