"""The broker's side of the gateways."""

from functools import partial

from narrows.app import delegation, resource_api
from narrows.app.approvals import approvals
from narrows.app.kernel import Kernel
from narrows.app.rehearsal import rehearse
from narrows.app.upstreams.mcp import logins
from narrows.broker import ledger
from narrows.contract.canonical import Json, Object
from narrows.contract.decide import Allow
from narrows.contract.lease import require_health
from narrows.contract.refusal import Refused
from narrows.contract.task import Task
from narrows.contract.trusted import TrustedBundle
from narrows.wire.roles import Proposal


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

    async def audience(self, tenant: str, credential: str) -> str:
        resource = await resource_api.resource_of(self._kernel, credential)
        if resource.tenant != tenant:
            raise Refused("credential.invalid", "The credential is another tenant's.")
        return resource.audience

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
        screens, commit = self._kernel.point.screens, partial(self._commit, bundle)
        record = await rehearse(
            broker, screens, bundle, subject, authority, action, arguments, commit
        )
        # I3: whoever asked may now hand the task what the tool returns.
        allowed = tool and record.outcome == "allow"
        if tool and allowed and await broker.labels.spread(subject, tool.returns.classes):
            await broker.changed(tenant)
        said = {"outcome": record.outcome, "code": record.code}
        await broker.event(tenant, "evaluation", task, action=record.action, **said)
        return said | {"reason": record.reason}

    async def _commit(self, bundle: TrustedBundle, proposal: Proposal, allow: Allow) -> None:
        """I5, I6: another gateway acts on the answer, so it takes a call's lease and money."""
        tenancy = self._kernel.point.tenancy(bundle.tenant)
        await tenancy.lease()
        require_health(tenancy.keeper.health(), allow.risk)
        if allow.risk == "R2":
            await self._broker.bundles.confirm(bundle)
        for meter, amount in ledger.spending(bundle.tools[proposal.action], proposal.call).items():
            await self._broker.charge(proposal.task, meter, amount)

    async def token(self, tenant: str, server: str, principal: str) -> str:
        bundle = await self._broker.bundles.current(tenant)
        return await self._kernel.part(logins).token(bundle, server, principal)
