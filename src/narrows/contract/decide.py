"""The one decision function. Every enforcement point, and the broker, asks this."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from msgspec import Struct

from narrows.contract.canonical import Json, Object, select
from narrows.contract.constraint import touches
from narrows.contract.flow import stores, uncleared
from narrows.contract.grant import Grant, Permit, Rules
from narrows.contract.kinds import Value
from narrows.contract.lease import Health, require_health
from narrows.contract.manifest import UNDECLARED, Returns, Tool
from narrows.contract.needs import Approval, Attestation, Need, holds, inside, unmet
from narrows.contract.policy import Policy, Verdict
from narrows.contract.prepare import Prepared
from narrows.contract.refusal import Refused
from narrows.contract.request import Request, Risk
from narrows.contract.task import Authority, Task
from narrows.contract.trusted import TrustedBundle

CREATED = "created"  # a source: this task made the target, on the same server
_TIERS = ("none", "process", "gvisor")


class Facts(Struct, frozen=True, kw_only=True):
    """All of these come from the kernel. None is the requester's word."""

    task: Task
    authority: Authority
    call: Prepared
    health: Health
    classes: frozenset[str]  # held by the task's tree
    standing: Mapping[Need, str] = {}  # needs met for this whole task, and by whom
    approvals: tuple[Approval, ...] = ()
    attestations: tuple[Attestation, ...] = ()
    repeat: bool = False  # the same effect was sent before, with an unknown outcome
    scores: Mapping[str, int] = {}  # from the screeners that the policy reads


class Allow(Struct, frozen=True, tag="allow"):
    risk: Risk
    approvals: tuple[str, ...] = ()  # to be spent before the call is forwarded
    attestations: tuple[str, ...] = ()


class Deny(Struct, frozen=True, tag="deny"):
    code: str
    reason: str
    remedy: str = ""


class Escalate(Struct, frozen=True, tag="escalate"):
    needs: tuple[Need, ...]  # all of them
    unmet: tuple[Need, ...]


Decision: TypeAlias = Allow | Deny | Escalate


def decide(request: Request, bundle: TrustedBundle, facts: Facts, now: float) -> Decision:
    try:
        # Scores only tighten: the call must first pass as though every screener had found nothing.
        decision = _decide(request, bundle, facts, now, scored=False)
        if bundle.scores and bundle.policy(request.action).scores:
            return _decide(request, bundle, facts, now, scored=True)
        return decision
    except Refused as refusal:
        return Deny(refusal.code, refusal.reason, refusal.remedy)
    except Exception as error:  # I0: a decision that fails is a denial
        return Deny("kernel.error", f"The decision failed: {type(error).__name__}.")


def needs_broker(bundle: TrustedBundle, grant: Grant, action: str) -> bool:
    """Whether deciding or settling this action can turn on a fact that only the broker has."""
    tool = bundle.tools[action]
    return bool(
        tool.risk != "R0"
        or tool.returns != Returns()
        or tool.undo
        or bundle.servers[tool.server].audience
        or stores(bundle, tool.server)[0]
        or any(a.records or a.lookup or a.kind == "money" for a in tool.arguments.values())
        or grant.sources(action)
        or (bundle.layers and bundle.policy(action).may_read("classes"))
    )


def not_granted(action: str) -> Refused:
    return Refused(
        "grant.action",
        f"The grant does not name {action:.120}.",
        "The operator can add it: `narrows log --suggest` shows how.",
    )


def _decide(
    request: Request, bundle: TrustedBundle, facts: Facts, now: float, *, scored: bool
) -> Allow | Escalate:
    action, grant, call = request.action, facts.authority.grant, facts.call

    # 1. The bundle is in force.
    if not bundle.not_before - bundle.timing.skew <= now < bundle.not_after:
        raise Refused("bundle.expired", "The bundle is out of date.", "Run `narrows apply`.")

    # 2. I1: the grant names the action, and does not deny this call.
    if not (permits := grant.permits.get(action)):
        raise not_granted(action)
    tool = bundle.tools[action]
    if _touched(grant.deny, action, tool, call):
        raise Refused("grant.deny", f"The grant denies this call to {action}.")
    if bundle.servers[tool.server].protocol == "egress":
        permits = _naming_all(permits, call)

    # 3. I3: targets, amounts and destinations, under the permit that asks for least.
    needs, permit = min(
        ((set(_needs(permit, bundle, action, facts)), permit) for permit in permits),
        key=lambda found: len(found[0]),
    )
    if _touched(grant.ask, action, tool, call):
        needs.add(Need("approve", action, "asks"))
    if facts.repeat:
        needs.add(Need("approve", action, "repeat"))

    # 4. Policy: any forbid wins, each governing layer permits, and obligations add up.
    if bundle.layers:
        policy = bundle.policy(action)
        context, roles = _context(policy, bundle, tool, facts), facts.task.roles
        verdict = policy.judge(request.principal, context, roles)
        others = [context | names for names in _delegators(bundle, facts.task) if context]
        if scored:
            others += [each | _scores(policy, facts) for each in (context, *others)]
        for other in others:
            also = policy.judge(request.principal, other, roles)
            verdict = Verdict(verdict.needs | also.needs, verdict.unattended or also.unattended)
        needs |= verdict.needs
        if verdict.unattended and any(need.kind != "attest" for need in needs):
            reason = f"The call needs a person, and the rule {verdict.unattended} admits none."
            raise Refused("policy.conflict", reason)

    # 5. I5, I0: the kernel is well enough, and the server confined enough, for this risk.
    exposed = any(uncleared(facts.authority.could_hold, bundle, action, permit, call))
    risk: Risk = "R2" if needs or exposed else max(tool.risk, _least_risk(tool))
    require_health(facts.health, risk)
    _require_tier(bundle, tool, risk)
    return _weigh(needs, request, bundle, facts, now) if needs else Allow(risk)


def _naming_all(permits: tuple[Permit, ...], call: Prepared) -> tuple[Permit, ...]:
    """Programs try hosts unasked, so nobody is called to approve one that no rule names."""
    if found := tuple(p for p in permits if all(map(p.names, call.targets))):
        return found
    remedy = "The operator can add one to `network` and run `narrows apply`."
    raise Refused("grant.network", "No network rule allows this.", remedy)


def _needs(permit: Permit, bundle: TrustedBundle, action: str, facts: Facts) -> Iterator[Need]:
    tool, call = bundle.tools[action], facts.call

    def open_to_question(need: Need) -> bool:
        person = facts.standing.get(need)
        return person is None or not holds(person, need, bundle, action, call)

    if permit.asks:
        yield Need("approve", action, "asks")
    for name, kept in inside(permit.limits, tool, call):
        if not kept:
            yield Need("approve", action, name)
    for name in _open_amounts(tool, call):
        yield Need("approve", action, name)
    for target in call.targets:
        if permit.names(target):
            continue
        if target.kind == "money":  # I2: only someone who holds the amount can grant it
            yield Need("approve", action, target.argument)
            continue
        label = tool.label(target.argument)
        for name, verifier in bundle.verifiers.items():
            if label in verifier.required_for:
                yield Need("attest", name)
        created = CREATED in target.sources and target.kind not in ("email", "url")
        if not created and open_to_question(need := Need("endorse", label, target.text)):
            yield need
    yield from filter(open_to_question, uncleared(facts.classes, bundle, action, permit, call))


def _open_amounts(tool: Tool, call: Prepared) -> Iterator[str]:
    """Left out, an amount is the server's to choose: a refund with none is a refund of all."""
    for name, declared in tool.arguments.items():
        if declared.kind == "money" and declared.spends and not tool.readonly:
            path, _, key = name.rpartition(".")
            if not all(list(select(holder, key)) for holder in select(call.arguments, path)):
                yield name


def _weigh(
    needs: set[Need], request: Request, bundle: TrustedBundle, facts: Facts, now: float
) -> Allow | Escalate:
    """I4: only a word given on this very request counts, and its giver's authority as it is now."""
    approvals = [a for a in facts.approvals if a.request == request.hash and now < a.expires]
    attestations = [
        a for a in facts.attestations if (a.request, a.records) == (request.hash, request.records)
    ]
    for attestation in attestations:
        if not attestation.confirmed:
            reason = f"The verifier {attestation.verifier} does not confirm this request."
            raise Refused("attestation.denied", reason, "No approval lifts that.")
    attested = {Need("attest", attestation.verifier) for attestation in attestations}
    if missing := unmet(
        needs - attested, {a.person for a in approvals}, bundle, request, facts.call
    ):
        return Escalate(tuple(sorted(needs)), tuple(missing))
    return Allow("R2", tuple(a.id for a in approvals), tuple(a.id for a in attestations))


def _touched(rules: Rules, action: str, tool: Tool, call: Prepared) -> bool:
    return action in rules and any(
        all(
            any(
                touches(limit, value, tree=tool.arguments.get(name, UNDECLARED).tree)
                for value in call.values(name)
            )
            for name, limit in limits.items()
        )
        for limits in rules[action]
    )


def _least_risk(tool: Tool) -> Risk:
    """The broker has to note a class before the call goes, and R0 calls do not visit it."""
    return "R1" if tool.returns.classes else "R0"


def _require_tier(bundle: TrustedBundle, tool: Tool, risk: Risk) -> None:
    server, least = bundle.servers[tool.server], bundle.tiers.get(risk, "none")
    if server.command and _TIERS.index(server.sandbox) < _TIERS.index(least):
        raise Refused(
            "sandbox.tier",
            f"{risk} calls need the tier {least}, and {tool.server} runs in {server.sandbox}.",
            f'Set `sandbox = "{least}"` for it and run `narrows apply`.',
        )


def _context(policy: Policy, bundle: TrustedBundle, tool: Tool, facts: Facts) -> Object:
    """What the rules read, and no more, so that Cedar's answer can be remembered."""
    if not policy.reads:
        return {}
    task, call = facts.task, facts.call
    given = call.content | {target.argument for target in call.targets}
    context = {
        "agent": task.agent,
        "grant": task.grants[-1],
        "tier": bundle.identity.tier(task),
        "depth": len(task.ancestors),
        "classes": sorted(facts.classes),
        "scores": dict.fromkeys(policy.scores, 0),
        "args": {
            name: _argument(call, name)
            for name in given
            if name in tool.arguments and policy.may_read("args", name)
        },
    }
    return {name: value for name, value in context.items() if policy.may_read(name)}


def _delegators(bundle: TrustedBundle, task: Task) -> list[Object]:
    """I2: each agent up the chain, with its grant. It gets nothing done that it may not do."""
    if len(task.grants) == 1 or not task.delegators:
        return []
    first, *peers = task.delegators
    held = {(first, task.grants[0])}
    held |= {(peer, bundle.servers[peer].grant) for peer in peers if peer in bundle.servers}
    return [{"agent": agent, "grant": grant} for agent, grant in sorted(held) if grant]


def _scores(policy: Policy, facts: Facts) -> Object:
    if not policy.scores <= facts.scores.keys():
        raise Refused("screening.failed", "The policy reads a score that this call does not have.")
    return {"scores": {name: facts.scores[name] for name in policy.scores}}


def _argument(call: Prepared, name: str) -> Json:
    """Built from normal forms alone: Cedar would read a raw {"__entity": ...} as a reference."""
    values = [_cedar_value(value) for value in call.values(name)]
    single = len(values) == 1 and not isinstance(call.arguments.get(name, []), list)
    if single and isinstance(call.arguments[name], bool):
        return call.arguments[name]
    return values[0] if single else values


def _cedar_value(value: Value) -> Json:
    if value.kind == "money":
        return {"amount": value.amount, "currency": value.unit}
    whole = value.amount is not None and value.amount == int(value.amount)
    return int(value.amount or 0) if whole else value.text
