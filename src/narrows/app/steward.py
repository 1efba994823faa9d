"""The broker's side of the gateways."""

from typing import cast

from narrows.app import delegation, resource_api
from narrows.app.approvals import approvals
from narrows.app.kernel import Kernel
from narrows.app.rehearsal import rehearse
from narrows.app.upstreams.mcp import logins
from narrows.contract.canonical import Json, Object
from narrows.contract.lease import require_health
from narrows.contract.refusal import Refused
from narrows.contract.request import Risk
from narrows.contract.task import Task
from narrows.contract.trusted import TrustedBundle
from narrows.point import evidence


class Steward:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._broker = kernel, kernel.broker

    async def describe(self, task: Task) -> Object:
        bundle, tasks = await self._broker.bundles.current(task.tenant), self._broker.tasks
        grant = (await tasks.authority(bundle, task)).grant
        described = await tasks.describe(bundle, await tasks.get(task.tenant, task.id))
        return described | {"actions": sorted(grant.permits), "delegate": grant.depth}

    async def delegate(self, parent: Task, wish: Json) -> Task:
        return await delegation.delegate(self._kernel, parent, wish)

    async def hand_on(self, parent: Task, peer: str, wish: Json) -> Task:
        return await delegation.hand_on(self._kernel, parent, peer, wish)

    async def descendant(self, ancestor: Task, id: str) -> Task:
        """I1: an id, which a model may have read, is of use only to an ancestor's credential."""
        for entry in await self._broker.tasks.family(ancestor):
            task = entry.task
            # One that was handed to another agent answers to that agent alone.
            ours = task.agent == ancestor.agent and task.grants == ancestor.grants
            if task.id == id != ancestor.id and ours and entry.state == "live":
                return task
        raise Refused("task.unknown", f"This task has no child {id:.80}.")

    async def end(self, task: Task) -> None:
        entry = await self._broker.tasks.get(task.tenant, task.id)
        if entry.shared:  # its next client would get a full budget, and hold no class
            remedy = "The operator can run `narrows task end`."
            raise Refused("task.shared", "A client may not end the task that it shares.", remedy)
        if entry.state == "live":
            await self._broker.end(task.tenant, task.id)

    async def decided(self, task: Task, pending: str, seconds: float) -> bool:
        """Another task's request is as one that does not exist."""
        clock = self._kernel.clock
        deadline = clock.steady() + seconds
        while any(
            case.pending.task.id == task.id and case.state in ("open", "verifying")
            for case in await approvals(self._kernel).cases(task.tenant, pending)
        ):
            if (left := deadline - clock.steady()) <= 0:
                return False
            await self._broker.intents.changed(pending, min(left, 1))
        return True

    async def audience(self, credential: str) -> str:
        return (await resource_api.resource_of(self._kernel, credential)).audience

    async def evaluate(
        self, tenant: str, task: str, action: str, arguments: Object, audience: str | None
    ) -> Object:
        broker, bundle = self._broker, await self._broker.bundles.current(tenant)
        tool = bundle.tools.get(action)
        if audience is not None and not (tool and bundle.servers[tool.server].audience == audience):
            reason = f"{action:.120} is no action of this resource."
            return {"outcome": "deny", "code": "credential.audience", "reason": reason}
        try:
            subject = (await broker.tasks.get(tenant, task)).task
            await broker.charge(subject, "calls", 1)  # or guesses against records would be free
        except Refused as refusal:
            return {"outcome": "deny", "code": refusal.code, "reason": refusal.reason}
        authority = await broker.tasks.authority(bundle, subject)
        record = await rehearse(
            broker, self._kernel.point.screens, bundle, subject, authority, action, arguments
        )
        try:
            if record.outcome == "allow":
                await self._require_fresh(bundle, cast(Risk, record.risk))
        except Refused as refusal:
            record = evidence.refused(subject, action, refusal)
        # I3: whoever asked may now hand the task what the tool returns.
        allowed = tool and record.outcome == "allow"
        if tool and allowed and await broker.labels.spread(subject, tool.returns.classes):
            await broker.changed(tenant)
        said = {"outcome": record.outcome, "code": record.code}
        await broker.event(tenant, "evaluation", task, action=record.action, **said)
        return said | {"reason": record.reason}

    async def _require_fresh(self, bundle: TrustedBundle, risk: Risk) -> None:
        """I5: another gateway acts on the answer, so it takes the lease that a call takes."""
        tenancy = self._kernel.point.tenancy(bundle.tenant)
        await tenancy.lease()
        require_health(tenancy.keeper.health(), risk)
        if risk == "R2":
            await self._broker.bundles.confirm(bundle)

    async def token(self, tenant: str, server: str, principal: str) -> str:
        bundle = await self._broker.bundles.current(tenant)
        return await self._kernel.part(logins).token(bundle, server, principal)
