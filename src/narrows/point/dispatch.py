"""The end of the path, for a call that has been allowed: record, forward, settle."""

import asyncio
from collections.abc import Callable
from functools import partial

from msgspec import Struct

from narrows.audit.log import Log
from narrows.audit.record import Record
from narrows.contract.refusal import Refused
from narrows.point import evidence
from narrows.point.flights import Flight
from narrows.point.watch import Watch
from narrows.wire.roles import Broker, Intent, Outcome, Ruling, Settled, Status
from narrows.wire.upstream import Cleared, Forward, Reply, Unsent

# Takes a function, to call with whether the caller has read the reply that is about to be written.
Receipt = Callable[[Callable[[bool], None]], None]


class Broken(Refused):
    """The call ran, and its postcondition does not hold."""

    reply: Reply


class Dispatch(Struct, frozen=True):
    broker: Broker
    log: Log
    watch: Watch
    unacknowledged: dict[str, asyncio.Task[None]] = {}  # by task

    async def carry_out(
        self,
        flight: Flight,
        ruling: Ruling,
        forward: Forward,
        gone: Callable[[], bool],
        receipt: Receipt | None,
    ) -> Reply:
        record = evidence.decided(flight.proposal, ruling, flight.tool)
        flight.classes, reply, failure = ruling.classes, None, ""
        status: Status = "unsent"
        try:
            # 5. No record, no effect.
            await self.log.write(record, durable=record.risk == "R2")
            if ruling.gained:
                await self.watch.cut_uncleared()
            if refusal := self._objection(flight):
                raise refusal

            # 6. Forward what was judged.
            status = "unknown"
            cleared = _cleared(flight, ruling, record.id, partial(self._objection, flight))
            reply = await _within_time(flight, cleared, forward)
            status = "failed" if reply.failed else "done"
        except Refused as refusal:
            if isinstance(refusal, Unsent):
                status = "unsent"
            elif status == "unknown" and refusal is flight.cut_by:
                status = "cut"
            failure = refusal.code
            raise refusal.recorded(record.id) from None
        finally:
            # 7. Settle, whatever happened.
            objection = self._objection(flight)
            outcome = Outcome(
                proposal=flight.proposal,
                ruling=ruling,
                decision=record.id,
                status=status,
                reply=reply,
                deliverable=not (objection or gone()),
            )
            settled = await self._settle(flight, outcome, record, failure)

        if settled.broken:
            reason = f"{record.action} ran, but its `{settled.broken}` is not what was allowed."
            broken = Broken("result.postcondition", reason, id=record.id)
            broken.reply = reply
            raise broken
        if flight.view.bundle.scores and not objection:
            objection = await self.watch.screens.result(flight, settled.replaced or reply)
            objection = objection or self._objection(flight)
        if objection:
            raise _withheld(objection, record.id)
        if ruling.intent and outcome.deliverable:
            self.hand_over(ruling.intent, receipt)
        return settled.replaced or reply

    def hand_over(self, intent: Intent, receipt: Receipt | None) -> None:
        """Where a transport cannot tell what its caller has read, to write it counts as that."""
        if receipt:
            receipt(partial(self._acknowledge, intent))
        else:
            self._acknowledge(intent, True)

    def _acknowledge(self, intent: Intent, read: bool) -> None:
        """Runs once the adapter has written the reply. A crash before then leaves it unknown."""
        tell = self.broker.delivered if read else self.broker.unread
        sent = self.unacknowledged[intent.task] = self.watch.spawn(tell(intent))
        sent.add_done_callback(lambda _: self.unacknowledged.pop(intent.task, None))

    def _objection(self, flight: Flight) -> Refused | None:
        try:
            self.watch.tenancy(flight.proposal.task.tenant).admit(flight.names)
        except Refused as refusal:
            return refusal
        return flight.cut_by

    async def _settle(
        self, flight: Flight, outcome: Outcome, decision: Record, failure: str
    ) -> Settled:
        settled = Settled()
        try:
            if not flight.decided_here:
                settled = await self.broker.settle(outcome)
        except Refused as refusal:
            failure = failure or refusal.code
            if outcome.reply:  # it may not be labelled, or its hidden fields not hidden
                raise _withheld(refusal, decision.id) from None
        finally:
            if decision.id:
                self.log.note(evidence.settled(decision, outcome.status, failure, settled))
        if settled.gained:
            await self.watch.cut_uncleared()
        return settled


def _cleared(
    flight: Flight, ruling: Ruling, id: str, objection: Callable[[], Refused | None]
) -> Cleared:
    proposal, tool = flight.proposal, flight.tool
    return Cleared(
        id=id,
        task=proposal.task,
        bundle=flight.view.bundle,
        tool=tool,
        arguments=proposal.call.arguments,
        targets=proposal.call.targets,
        expanded=frozenset(proposal.origins),
        artifact=ruling.artifact,
        wants_data=bool(proposal.errand or tool.undo or tool.returns.inspected),
        objection=objection,
    )


async def _within_time(flight: Flight, cleared: Cleared, forward: Forward) -> Reply:
    """I5: reads and streams can be cut. An effect that has been sent is left to complete."""
    server, tool = flight.server, flight.tool
    try:
        async with asyncio.timeout(server.timeout_seconds) as deadline:
            if server.streams or tool.readonly or tool.risk == "R0":
                flight.deadline = deadline
            return await forward(cleared)
    except TimeoutError:
        reason = f"{tool.server} did not answer within {server.timeout_seconds:g} seconds."
        cut = flight.cut_by if flight.deadline else None
        raise cut or Refused("server.timeout", reason) from None
    finally:
        flight.deadline = None


def _withheld(why: Refused, id: str) -> Refused:
    reason = f"{why.reason} The call had already run; its result is withheld."
    return Refused(why.code, reason, why.remedy, id=id)
