"""The broker's part before a call: it gathers the facts, asks `decide`, and reserves."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from msgspec import structs

from narrows.broker import ledger, words
from narrows.broker.artifacts import Artifacts
from narrows.broker.intents import Entry, Intents, Pending, raced, rejected
from narrows.broker.labels import Labels
from narrows.broker.records import Sources, Vouched, vouch
from narrows.broker.revocations import Revocations
from narrows.broker.settlement import made
from narrows.broker.statements import Statements
from narrows.broker.tasks import Tasks, lock
from narrows.contract.canonical import digest
from narrows.contract.constraint import ANYTHING, Constraint, Option
from narrows.contract.decide import CREATED, Allow, Decision, Deny, Escalate, Facts, decide
from narrows.contract.flow import stores
from narrows.contract.grant import Grant, Permit
from narrows.contract.manifest import Tool
from narrows.contract.needs import unmet
from narrows.contract.pattern import Pattern
from narrows.contract.prepare import Prepared
from narrows.contract.request import Request
from narrows.contract.task import Authority
from narrows.contract.trusted import TrustedBundle
from narrows.store.database import Store
from narrows.wire.clock import Clock
from narrows.wire.roles import Intent, Proposal, Ruling


@dataclass
class Authorizer:
    store: Store
    clock: Clock
    tasks: Tasks
    revocations: Revocations
    labels: Labels
    intents: Intents
    artifacts: Artifacts
    sources: Sources
    statements: Statements
    # Told of each new escalation. They must return at once.
    on_pending: list[Callable[[TrustedBundle, Pending], None]] = field(default_factory=list)
    # Those of a tenant's people who have a way to approve.
    enrolled: Callable[[str], Awaitable[set[str]]] | None = None
    # The only point logs to this store. It syncs an R2 call's record before it sends the call,
    # and that takes every earlier commit to the disk too.
    point_syncs: bool = False

    async def authorize(self, bundle: TrustedBundle, proposal: Proposal) -> Ruling:
        task, tool = proposal.task, bundle.tools[proposal.action]
        authority = await self.tasks.authority(bundle, task)
        await self.tasks.require_live(task, authority)
        if proposal.errand:
            authority = _for_errand(authority, proposal)
        request, facts, decision, vouched = await self.consider(bundle, proposal, authority)

        # An effect or an escalation may have been asked for before.
        once = tool.risk == "R2" and not bundle.servers[tool.server].streams
        if isinstance(decision, Deny):
            return Ruling(decision=decision, hash=request.hash)
        if isinstance(decision, Allow) and not once:
            return await self._allow(bundle, proposal, request, facts, decision)
        return await self._follow(bundle, proposal, request, facts, decision, vouched)

    async def consider(
        self, bundle: TrustedBundle, proposal: Proposal, authority: Authority
    ) -> tuple[Request, Facts, Decision, Vouched]:
        """Decides as for a call that has not been asked for before. Changes nothing."""
        task, action, tool = proposal.task, proposal.action, bundle.tools[proposal.action]
        # I5: revocations are read from the store, whatever the point's lease says.
        await self.revocations.require_none(task.tenant, (*task.names, *bundle.names(tool)))
        vouched = await vouch(self.sources, bundle, authority.grant, action, proposal.call)
        relied_on = vouched.versions | proposal.looked_up
        request = bundle.request(
            task, action, vouched.call.arguments, proposal.reservation, relied_on
        )
        facts = Facts(
            task=task,
            authority=authority,
            call=vouched.call,
            health=proposal.health,
            scores=proposal.scores,
            classes=await self.labels.at_stake(bundle, proposal),
        )
        decision = decide(request, bundle, facts, self.clock.now())
        if isinstance(decision, Escalate):
            facts = await self._with_earlier_consent(tool, facts, decision)
            decision = decide(request, bundle, facts, self.clock.now())
        return request, facts, decision, vouched

    async def _with_earlier_consent(self, tool: Tool, facts: Facts, asked: Escalate) -> Facts:
        task, call = facts.task.id, facts.call
        doubted = {need.value for need in asked.needs if need.kind == "endorse"}
        targets = list(call.targets)
        for n, target in enumerate(targets):
            if target.text in doubted and await self.store.one(
                "SELECT 1 FROM created WHERE task = $1 AND target = $2",
                task,
                made(tool, target, f"{tool.name}.{target.argument}"),
            ):
                targets[n] = structs.replace(target, sources=target.sources | {CREATED})
        return structs.replace(
            facts,
            call=Prepared(call.arguments, tuple(targets), call.content),
            standing=await words.standing(self.store, task, asked.needs),
        )

    async def _follow(
        self,
        bundle: TrustedBundle,
        proposal: Proposal,
        request: Request,
        facts: Facts,
        decision: Decision,
        vouched: Vouched,
    ) -> Ruling:
        # I3: the kernel's own call shares no reply with the agent's, as it hides no fields.
        whose = ["errand"] if proposal.errand else []
        key, now = digest("intent", [request.action, request.arguments, *whose]), self.clock.now()
        earlier = await self.intents.find(request.task, key)
        if earlier and earlier.state in ("running", "answered"):
            await self.intents.join(earlier.intent)
            return Ruling(
                decision=Allow("R2"), hash=request.hash, intent=earlier.intent, joined=True
            )
        if earlier and earlier.state == "rejected":
            raise rejected()
        if await self.intents.doubted(proposal.task, key) or (earlier and earlier.repeat):
            facts = structs.replace(facts, repeat=True)
            decision = decide(request, bundle, facts, now)

        said = words.Words()
        if earlier and isinstance(decision, Escalate) and _same(earlier, request, decision):
            request = structs.replace(request, reservation=earlier.intent.id)
            said = await words.given(self.store, bundle, earlier.intent.id)
            facts = structs.replace(facts, approvals=said.approvals, attestations=said.attestations)
            decision = decide(request, bundle, facts, now)

        intent = Intent(request.task, key, request.reservation)
        if isinstance(decision, Allow):
            return await self._allow(
                bundle, proposal, request, facts, decision, intent, earlier, said
            )
        if isinstance(decision, Deny):
            return Ruling(decision=decision, hash=request.hash)
        if not earlier or earlier.intent != intent:
            pending = Pending(
                task=proposal.task,
                request=request,
                call=facts.call,
                needs=decision.needs,
                origins=proposal.origins,
                on_record=vouched.on_record,
                asked=now,
            )
            settings = bundle.approvals
            await self.intents.ask(
                key, pending, earlier, seconds=settings.expire_seconds, most=settings.max_pending
            )
            for tell in self.on_pending:
                tell(bundle, pending)
        people = await self.enrolled(request.tenant) if self.enrolled else set()
        hopeless = unmet(decision.unmet, people, bundle, request, facts.call)
        waitable = all(need.kind == "attest" for need in hopeless)
        return Ruling(
            decision=decision,
            hash=request.hash,
            intent=intent,
            waitable=waitable,
            heard=len(said.approvals) + len(said.attestations),
        )

    async def _allow(
        self,
        bundle: TrustedBundle,
        proposal: Proposal,
        request: Request,
        facts: Facts,
        allow: Allow,
        intent: Intent | None = None,
        earlier: Entry | None = None,
        said: words.Words = words.Words(),  # noqa: B008
    ) -> Ruling:
        task, tool = proposal.task, bundle.tools[proposal.action]
        server = bundle.servers[tool.server]

        if allow.risk == "R2":
            await self.statements.confirm(bundle)

        # I3: before the call goes, since its progress and its errors carry data too.
        reads, writes = stores(bundle, tool.server)
        classes = facts.classes | tool.returns.classes | await self.labels.on(reads)
        gained = await self.labels.spread(task, classes, () if tool.readonly else writes)

        artifact = ""
        if server.audience:
            approvers = tuple(a.person for a in said.approvals if a.id in allow.approvals)
            artifact = await self.artifacts.issue(
                bundle, task, request, allow, approvers, said.signed
            )

        reserved = ledger.spending(tool, facts.call)
        reserved.update(proposal.reserve)
        seconds = server.timeout_seconds + bundle.timing.skew
        slotted = self.store.shared and tool.meter == "calls"  # a lone point counts for itself
        if reserved or intent or slotted:
            durable = intent is not None and not self.point_syncs
            async with self.store.transaction(durable=durable) as queries:
                if slotted or task.ancestors:
                    await lock(queries, task)
                if task.ancestors:  # I6: had it ended meanwhile, its share would have gone back
                    await self.tasks.require_live(task, facts.authority, queries)
                if slotted:
                    slots, now = facts.authority.slots, self.clock.now()
                    await ledger.hold(queries, slots, proposal.reservation, now, seconds)
                await ledger.take(queries, task.id, facts.authority.grant.budget, reserved)
                if intent:
                    if await self.intents.doubted(task, intent.key, queries) and not facts.repeat:
                        raise raced()
                    await self.intents.run(queries, task.tenant, intent, earlier, seconds)
        if intent and server.streams:  # its approvals are spent, and there is no reply to share
            await self.intents.forget(intent, "running")
            intent = None
        return Ruling(
            decision=allow,
            hash=request.hash,
            intent=intent,
            artifact=artifact,
            reserved=dict(reserved),
            classes=facts.classes,
            gained=gained,
        )


def _same(earlier: Entry, request: Request, asked: Escalate) -> bool:
    """I4: the approvers saw this request, on these records, with all of these needs."""
    return (
        earlier.pending is not None
        and earlier.pending.request.records == request.records
        and set(asked.needs) <= set(earlier.pending.needs)
    )


def _for_errand(authority: Authority, proposal: Proposal) -> Authority:
    """The bundle itself names this call. Policy and the task's classes still apply to it."""
    call = proposal.call

    def allowed(name: str) -> Constraint:
        if proposal.errand == "free":
            return ANYTHING
        return tuple(Option(Pattern(value.kind, value.parts)) for value in call.values(name))

    permit = Permit(
        targets={target.argument: allowed(target.argument) for target in call.targets},
        limits={name: allowed(name) for name in call.content if call.values(name)},
    )
    grant = Grant(permits={proposal.action: (permit,)}, budget=authority.grant.budget)
    return structs.replace(authority, grant=grant)
