"""A dry run: the same preparation and the same decision, with no charge, record or effect."""

from collections.abc import Awaitable, Callable

from msgspec import structs

from narrows.audit.record import Record
from narrows.broker.broker import Broker
from narrows.contract.canonical import Object
from narrows.contract.decide import Allow, not_granted
from narrows.contract.lease import Health
from narrows.contract.prepare import prepare
from narrows.contract.refusal import Refused
from narrows.contract.task import Authority, Task
from narrows.contract.trusted import TrustedBundle
from narrows.point import evidence
from narrows.point.screens import Screens
from narrows.wire.places import place_of
from narrows.wire.roles import Proposal, Ruling


async def rehearse(
    broker: Broker,
    screens: Screens,
    bundle: TrustedBundle,
    task: Task,
    authority: Authority,
    action: str,
    given: Object,
    on_allow: Callable[[Proposal, Allow], Awaitable[None]] | None = None,  # it may still refuse
) -> Record:
    """The record that the call would leave. A task with no id is one that has not started."""
    try:
        if task.id:
            await broker.tasks.require_live(task, authority)
        if action not in authority.grant.permits:
            raise not_granted(action)
        tool = bundle.tools[action]
        given = bundle.check_schema(action, given)
        proposal = Proposal(
            task=task,
            bundle=bundle.version,
            health=Health.HEALTHY,
            action=action,
            call=prepare(tool, given, place_of(bundle.servers[tool.server], bundle.folder)),
            reservation="",
        )
        if any(argument.lookup for argument in tool.arguments.values()):
            reason = f"{action} has an implicit target, which only a real call looks up."
            raise Refused("check.lookup", reason)
        if bundle.scores and bundle.policy(action).scores:
            scores = await screens.call(bundle, task, action, proposal.call)
            proposal = structs.replace(proposal, scores=scores)
        request, _, decision, _ = await broker.authorizer.consider(bundle, proposal, authority)
        if on_allow and isinstance(decision, Allow):
            await on_allow(proposal, decision)
        return evidence.decided(proposal, Ruling(decision=decision, hash=request.hash), tool)
    except Refused as refusal:
        return evidence.refused(task, action, refusal)
