"""An enforcement point. Every call of every protocol takes the path in `Point.call`."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from narrows.audit.log import Log
from narrows.audit.record import Record
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import Object
from narrows.contract.decide import Allow, Deny, Escalate, Facts, decide, not_granted
from narrows.contract.kinds import Place
from narrows.contract.manifest import Errand
from narrows.contract.prepare import prepare
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.point import evidence
from narrows.point.expansion import expand
from narrows.point.flights import Flight, Flights
from narrows.point.lookups import look_up
from narrows.point.tenancy import Tenancy, View
from narrows.wire.bundles import Bundles
from narrows.wire.clock import Clock
from narrows.wire.keeper import LeaseKeeper
from narrows.wire.roles import Broker, Intent, Origin, Outcome, Proposal, Ruling, Settled, Status
from narrows.wire.upstream import Cleared, Forward, Reply, Unsent, Upstream

logger = logging.getLogger(__name__)


class Point:
    def __init__(self, broker: Broker, bundles: Bundles, log: Log, floors: Path, clock: Clock):
        self.broker, self._bundles, self._log = broker, bundles, log
        self._floors, self._clock = floors, clock
        self._tenancies: dict[str, Tenancy] = {}
        self._background: set[asyncio.Task[None]] = set()
        self.flights = Flights()
        self.upstreams: dict[str, Upstream] = {}  # by protocol
        self.on_lease: list[Callable[[str], None]] = []  # told the tenant, after each renewal
        self.approval_link: Callable[[str, str], Awaitable[str]] | None = None  # tenant, request

    async def authenticate(self, credential: str) -> Task:
        return await self.broker.authenticate(credential)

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
        wait: bool = True,
        errand: Literal["fixed", "free"] | None = None,
    ) -> Reply:
        """The server's reply, or `Refused` with the id of its record.

        `forward` carries the call out; by default the upstream of the server's protocol does.
        `reserve` is the most that the call can use of other meters. `gone` says whether the
        caller has left, so that an effect's reply is kept for its retry. With `wait`, an
        escalation waits for a while. No adapter passes `errand`.
        """
        tenancy, paid, patience = self.tenancy(task.tenant), False, None
        try:
            # 1. Charge first, so that refused and malformed calls are not free.
            view = await tenancy.view(task)
            tenancy.admit(task.names)
            tool = view.bundle.tools.get(action)
            await self.broker.charge(task, tool.meter if tool else "calls", 1)
            paid = True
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
                        return await self._carry_out(flight, ruling, forward or self.forward, gone)
                finally:
                    self.flights.land(flight)

                if patience is None:
                    seconds = view.bundle.approvals.wait_seconds if wait and not errand else 0
                    patience = self._clock.steady() + seconds
                if reply := await self._hold(flight, ruling, patience - self._clock.steady()):
                    tenancy.admit(names)
                    return reply
                view = await tenancy.view(task)
        except Refused as refusal:
            raise await self._record(task, action, refusal, paid) from None
        except Exception as error:  # I0: whatever went wrong, the call does not go on
            logger.exception("a call to %r failed", action[:200])
            failure = Refused("kernel.error", f"The kernel failed: {type(error).__name__}.")
            raise await self._record(task, action, failure, paid) from error

    async def refuse(self, task: Task, action: str, refusal: Refused) -> Refused:
        """Charges for, and records, a request that an adapter could not even read."""
        try:
            tool = (await self.view(task)).bundle.tools.get(action)
            await self.broker.charge(task, tool.meter if tool else "calls", 1)
        except Refused:
            return await self._record(task, action, refusal, paid=False)
        return await self._record(task, action, refusal, paid=True)

    async def forward(self, cleared: Cleared) -> Reply:
        return await self.upstreams[cleared.server.protocol].forward(cleared)

    async def errand(self, task: Task, action: str, arguments: Object, how: Any = "fixed") -> Reply:
        """A call that the bundle has the kernel make for a task, on the same path."""
        return await self.call(task, action, arguments, errand=how)

    async def _prepare(
        self,
        view: View,
        task: Task,
        action: str,
        arguments: Object,
        reserve: Mapping[str, int] | None,
        errand: Literal["fixed", "free"] | None,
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
            bundle.check_schema(action, arguments)
            call = prepare(tool, arguments, place := place_of(bundle, action))
        except Refused as refusal:
            raise refusal if granted else not_granted(action) from None
        if granted and not errand and view.looks_up(action):
            call, looked_up = await look_up(partial(self.errand, task), view, action, call, place)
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
            errand=errand,
        )

    def _decide_here(self, flight: Flight) -> Ruling | None:
        """R0: a call that is allowed even if the task holds all that it ever could."""
        proposal, view = flight.proposal, flight.view
        if proposal.errand or proposal.reserve or view.needs_broker(proposal.action):
            return None
        ruling = self._suppose(flight, view, view.authority.could_hold)
        return ruling if ruling.decision == Allow("R0") else None

    def _suppose(self, flight: Flight, view: View, classes: frozenset[str]) -> Ruling:
        proposal = flight.proposal
        task, call = proposal.task, proposal.call
        request = view.bundle.request(
            task, proposal.action, call.arguments, proposal.reservation, {}
        )
        facts = Facts(
            task=task, authority=view.authority, call=call, health=proposal.health, classes=classes
        )
        decision = decide(request, view.bundle, facts, self._clock.now())
        return Ruling(decision=decision, hash=request.hash)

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
            refusal = evidence.escalated(proposal, ruling, decision.unmet, link)
            refusal.id = id
            raise refusal
        if ruling.joined:
            patience = flight.view.bundle.servers[flight.tool.server].timeout_seconds
        reply = await self.broker.wait(ruling.intent, ruling.heard, patience)
        if reply:
            self._after_reply(ruling.intent, joined=True)
        return reply

    async def _carry_out(
        self, flight: Flight, ruling: Ruling, forward: Forward, gone: Callable[[], bool]
    ) -> Reply:
        proposal, bundle = flight.proposal, flight.view.bundle
        task, tool = proposal.task, bundle.tools[proposal.action]
        tenancy, returns = self.tenancy(task.tenant), tool.returns
        record, reply = evidence.decided(proposal, ruling, tool), None
        status: Status = "unsent"
        flight.classes = ruling.classes
        try:
            # 5. No record, no effect.
            await self._log.write(record, durable=record.risk == "R2")
            if ruling.gained:
                await self._cut_uncleared()
            tenancy.admit(flight.names)

            # 6. Forward what was judged.
            cleared = Cleared(
                id=record.id,
                task=task,
                bundle=bundle,
                tool=tool,
                arguments=proposal.call.arguments,
                targets=proposal.call.targets,
                expanded=frozenset(proposal.origins),
                artifact=ruling.artifact,
                wants_data=bool(
                    proposal.errand
                    or tool.undo
                    or returns.hidden
                    or returns.creates
                    or returns.expect
                ),
            )
            status = "unknown"
            reply = await _within_time(flight, cleared, forward)
            status = "failed" if reply.failed else "done"
        except Refused as refusal:
            status = "unsent" if isinstance(refusal, Unsent) else "cut" if flight.cut_by else status
            refusal.id, flight.failure = record.id, refusal
            raise
        finally:
            # 7. Settle, whatever happened.
            settled, withheld = await self._settle(flight, ruling, record, status, reply, gone())

        if settled.broken:
            raise await self._mend(flight, reply, settled.broken, record.id)
        if withheld:
            reason = f"{withheld.reason} The call had already run; its result is withheld."
            raise Refused(withheld.code, reason, withheld.remedy, id=record.id)
        if ruling.intent:
            self._after_reply(ruling.intent, joined=False)
        return settled.replaced or reply

    async def _settle(
        self,
        flight: Flight,
        ruling: Ruling,
        decision: Record,
        status: Status,
        reply: Reply | None,
        gone: bool,
    ) -> tuple[Settled, Refused | None]:
        proposal, settled, withheld = flight.proposal, Settled(), None
        record = Record(
            tenant=decision.tenant,
            kind="outcome",
            task=decision.task,
            action=decision.action,
            outcome=status,
            code=flight.failure.code if flight.failure else "",
            cause=decision.id,
        )
        try:
            self.tenancy(decision.tenant).admit(flight.names)
        except Refused as refusal:
            withheld, record.code = refusal, refusal.code
        try:
            if (
                decision.risk != "R0"
                or proposal.reserve
                or flight.view.needs_broker(proposal.action)
            ):
                outcome = Outcome(
                    proposal=proposal,
                    ruling=ruling,
                    decision=decision.id,
                    status=status,
                    reply=reply,
                    deliverable=not (gone or withheld),
                )
                settled = await self.broker.settle(outcome)
        except Refused as refusal:
            withheld, record.code = refusal, refusal.code
        if settled.gained:
            await self._cut_uncleared()
        if settled.broken:
            record.outcome, record.code = "violated", "result.postcondition"
        if settled.created:
            record.detail["created"] = settled.created
            record.links = tuple(f"made:{text}" for text in settled.created)
        if decision.id:
            self._log.note(record)
        return settled, withheld

    async def _mend(self, flight: Flight, reply: Reply, field: str, id: str) -> Refused:
        """A postcondition does not hold, so the effect is undone where it can be."""
        proposal = flight.proposal
        undo, remedy = flight.view.bundle.tools[proposal.action].undo, "A person has to check it."
        if isinstance(undo, Errand) and not proposal.errand:
            with suppress(Refused):
                arguments = undo.filled(args=proposal.call.arguments, result=reply.data)
                if not (await self.errand(proposal.task, undo.action, arguments)).failed:
                    remedy = f"It was undone with {undo.action}."
        reason = f"{proposal.action} ran, but its `{field}` is not what was allowed."
        return Refused("result.postcondition", reason, remedy, id=id)

    async def _record(self, task: Task, action: str, refusal: Refused, paid: bool) -> Refused:
        """A task that no longer pays for its calls cannot fill the log with different ones."""
        if not refusal.id:
            record = evidence.refused(task, action, refusal)
            sameness = (task.id, refusal.code, paid and (record.action, record.reason))
            with suppress(Refused):  # it is refused all the same
                id = await self._log.write_refusal(record, sameness)
                return type(refusal)(refusal.code, refusal.reason, refusal.remedy, id=id)
        return refusal

    def _after_reply(self, intent: Intent, *, joined: bool) -> None:
        """Runs once the adapter has written the reply. A crash before then leaves it unknown."""
        self._spawn(self.broker.delivered(intent, joined=joined))

    # I5: keeping leases fresh, and cutting what they no longer cover.

    def tenancy(self, tenant: str) -> Tenancy:
        if tenant not in self._tenancies:
            keeper = LeaseKeeper(self.broker, tenant, self._floors / tenant, self._clock)
            self._tenancies[tenant] = Tenancy(keeper, self.broker, self._bundles, self._clock)
            self._spawn(keeper.keep(partial(self._review, tenant)))
        return self._tenancies[tenant]

    async def refresh(self, tenant: str) -> None:
        """Takes a new lease at once, for one tenant or for "*"."""
        for name, tenancy in list(self._tenancies.items()):
            if tenant in (name, "*"):
                await tenancy.keeper.renew()
                await self._review(name)

    async def close(self) -> None:
        for task in self._background:
            task.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        for upstream in self.upstreams.values():
            await upstream.close()

    async def _review(self, tenant: str) -> None:
        for flight in self.flights:
            if flight.proposal.task.tenant == tenant:
                try:
                    self._tenancies[tenant].admit(flight.names)
                except Refused as refusal:
                    flight.cut(refusal)
        await self._cut_uncleared()
        for listener in self.on_lease:
            listener(tenant)

    async def _cut_uncleared(self) -> None:
        """I3: an open stream is decided again when its task's classes or its bundle change."""
        for flight in self.flights:
            task, bundle = flight.proposal.task, flight.view.bundle
            if bundle.servers[bundle.tools[flight.proposal.action].server].protocol != "egress":
                continue
            try:
                view, classes = await self.view(task), await self.broker.held(task)
                now = self._suppose(flight, view, classes).decision
                # It may rest on approvals, which still cover what it needed when it began.
                then = self._suppose(flight, flight.view, flight.classes).decision
                if not isinstance(now, Allow) and (isinstance(now, Deny) or now != then):
                    raise Refused("flow.cut", "This connection is no longer cleared.")
            except Refused as refusal:
                flight.cut(refusal)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.get_running_loop().create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)


def place_of(bundle: Bundle, action: str) -> Place:
    """Only a local server shares this machine's folders and links."""
    if not bundle.servers[bundle.tools[action].server].command:
        return Place()
    return Place(bundle.folder, _HOME, os.path.realpath)


_HOME = os.path.expanduser("~")


async def _within_time(flight: Flight, cleared: Cleared, forward: Forward) -> Reply:
    """I5: reads and streams can be cut. An effect that has been sent is left to complete."""
    server, tool = cleared.server, cleared.tool
    try:
        async with asyncio.timeout(server.timeout_seconds) as deadline:
            if server.streams or tool.readonly or tool.risk == "R0":
                flight.deadline = deadline
            return await forward(cleared)
    except TimeoutError:
        reason = f"{tool.server} did not answer within {server.timeout_seconds:g} seconds."
        raise flight.cut_by or Refused("server.timeout", reason) from None
    finally:
        flight.deadline = None
