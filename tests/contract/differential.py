"""Puts the same random cases to the kernel and to the model. `scripts/differential` runs it."""

import argparse
from collections import Counter
from random import Random

from msgspec import structs

from narrows.contract.bundle import DataClass, Layer, Person, Verifier
from narrows.contract.constraint import Option, Range
from narrows.contract.decide import Allow, Deny, Facts, decide
from narrows.contract.grant import Asked, Budget, Grant, Permit, narrow
from narrows.contract.kinds import Place
from narrows.contract.lease import Health
from narrows.contract.manifest import Argument, Returns, Server, Tool
from narrows.contract.needs import Approval, Attestation, Need
from narrows.contract.pattern import Pattern, Star
from narrows.contract.prepare import prepare
from narrows.contract.refusal import Refused
from narrows.contract.task import Authority, Task
from narrows.contract.trusted import TrustedBundle
from tests.contract import model
from tests.contract.cases import CLASSES, PEOPLE, Cases

WHEN = {
    "": "true",
    "role": 'principal in Role::"treasury"',
    "class": 'context.classes.contains("secret")',
    "error": "context.missing",
}
PLACE, RECORDS = Place("/p"), {"vendors/a": "1"}


def to_pattern(glob):
    if glob.startswith("/"):
        kind, words = "path", ["/", *glob.split("/")[1:]]
    elif glob.startswith("https"):
        host, *path = glob.split("/")[2:]
        kind, words = "url", ["https", host, "", "", *path]
    else:
        kind, words = "email" if "@" in glob else "id", glob.split("@")
    parts = tuple(Star(*w.split("*")) if w.count("*") == 1 else w for w in words)
    if "**" not in parts:
        return Pattern(kind, parts)
    return Pattern(kind, parts[: parts.index("**")], parts[parts.index("**") + 1 :])


def to_limits(limits):
    def option(glob=None, span=None, source=None, beneath=False):
        sources = frozenset([source] if source else [])
        return Option(glob and to_pattern(glob), span and Range(*span), sources, beneath)

    return {name: tuple(option(**each) for each in options) for name, options in limits.items()}


def to_rules(rules):
    return {action: tuple(map(to_limits, each)) for action, each in rules.items()}


def to_budget(data):
    spend = None if data["spend"] is None else {"JPY": data["spend"]}
    return Budget(calls=data["calls"], spend=spend)


def to_grant(data):
    return Grant(
        permits={
            action: tuple(Permit(to_limits(t), to_limits(c), asks) for t, c, asks in permits)
            for action, permits in data["permits"].items()
        },
        **{key: to_rules({a: [rule] for a, rule in data[key]}) for key in ("ask", "deny")},
        budget=to_budget(data),
        depth=data["depth"],
    )


def to_bundle(world):
    def argument(name, a):
        records, matches = "vendors" * (name == "vendor"), "vendor.account" * bool(a.label)
        return Argument(a.kind, a.outside, a.sent, records=records, matches=matches, tree=a.tree)

    def cedar(rule):
        note = f'@obligation("{rule.obligation}")' if rule.obligation else ""
        scope = f' in Action::"{rule.scope}"' if rule.scope else ""
        effect = "forbid" if rule.forbids else "permit"
        return f"{note} {effect}(principal, action{scope}, resource) when {{ {WHEN[rule.when]} }};"

    return TrustedBundle(
        tenant="test",
        not_before=world.not_before,
        not_after=world.not_after,
        tiers=world.tiers,
        tools={
            action: Tool(
                server=tool.server,
                name=action[2:],
                risk=tool.risk,
                returns=Returns(frozenset(tool.classes)),
                arguments={name: argument(name, a) for name, a in tool.arguments.items()},
            )
            for action, tool in world.tools.items()
        },
        servers={
            name: Server(
                command=("run",) * s.local,
                sandbox=s.tier,
                network=("x.example",) * s.network,
                memory=s.stores,
            )
            for name, s in world.servers.items()
        },
        people={
            name: Person(frozenset(p.roles), frozenset(p.endorses), to_rules(p.may), p.sole)
            for name, p in world.people.items()
        },
        classes={
            name: DataClass(
                c.owner, frozenset(c.servers), to_limits(c.targets), frozenset(c.actions)
            )
            for name, c in world.classes.items()
        },
        verifiers={n: Verifier("", required_for=frozenset(v)) for n, v in world.verifiers.items()},
        layers={
            name: Layer(
                {"rules": "\n".join(cedar(rule) for rule in world.rules if rule.layer == name)},
                None if governs is None else frozenset(governs),
            )
            for name, governs in world.layers.items()
        },
    )


def kernel_decides(bundle, grant, case):
    call = prepare(bundle.tools[case.action], case.arguments, PLACE)
    vouched = (structs.replace(t, sources=case.call[t.argument][0].sources) for t in call.targets)
    task = Task(
        id="t",
        tenant="test",
        agent="agent",
        principal=case.principal,
        roles=frozenset(case.roles),
        grants=("default",),
    )
    request = bundle.request(task, case.action, call.arguments, "r", RECORDS)

    def about(word):
        return request.hash if word.of_this else "another"

    facts = Facts(
        task=task,
        authority=Authority(bundle=0, grant=grant, could_hold=frozenset(case.could_hold)),
        call=structs.replace(call, targets=tuple(vouched)),
        health=Health(case.health),
        classes=frozenset(case.classes),
        standing={Need(*need): person for need, person in case.standing.items()},
        approvals=tuple(Approval(a.id, a.person, about(a), a.expires) for a in case.approvals),
        attestations=tuple(
            Attestation(
                a.id, a.verifier, about(a), RECORDS if a.of_these_records else {}, a.confirmed, 0
            )
            for a in case.attestations
        ),
        repeat=case.repeat,
    )
    match decision := decide(request, bundle, facts, case.now):
        case Allow():
            return "allow", decision.risk, decision.approvals, decision.attestations
        case Deny():
            assert decision.reason.endswith(".") and isinstance(decision.remedy, str)
            return "deny", decision.code
    return "escalate", *(tuple(map(structs.astuple, n)) for n in (decision.needs, decision.unmet))


def lineage(cases, world, seen):
    """A grant and its descendants, each as the model and as the kernel have it."""
    root = cases.grant(world)
    ours, theirs, classes = model.start(root), to_grant(root), CLASSES
    yield ours, theirs, classes
    for hop in range(2):
        asked = cases.asked(world)
        policy = cases.grant(world) if not hop and cases.chance(0.3) else None
        # Where two operators' grants meet, the kernel may find fewer calls spelled out by them.
        classes = [] if policy else classes
        wish = Asked(allow=to_rules(asked["allow"]), budget=to_budget(asked), depth=asked["depth"])
        ours = model.narrow(ours, asked, policy)
        try:
            child = narrow(theirs, wish, policy and to_grant(policy))
        except Refused as refusal:
            assert refusal.code == ours, (root, asked, policy)
            seen[f"narrow {ours}"] += 1
            return
        assert not isinstance(ours, str), (ours, root, asked, policy)
        assert (child.budget, child.depth) == (to_budget(ours), ours["depth"])
        assert child.permits.keys() == ours["permits"].keys()
        assert child.within(theirs)
        seen["narrow made"] += 1
        yield ours, (theirs := child), classes


def compare(count, seed):
    """How often each answer was given. Raises at the first on which the two differ."""
    cases, seen, done = Cases(Random(seed)), Counter(), 0
    while True:
        bundle = to_bundle(world := cases.world())
        for ours, theirs, classes in (e for _ in range(4) for e in lineage(cases, world, seen)):
            for _ in range(8):
                case = cases.case(world, classes)
                right = model.decide(world, ours, case)
                if (first := min(right))[0] == "escalate" and cases.chance(0.2):
                    lasting = [need for need in first[1] if need[0] in ("endorse", "declassify")]
                    case.standing = {need: cases.pick(PEOPLE) for need in lasting}
                    right = model.decide(world, ours, case)
                said = kernel_decides(bundle, theirs, case)
                assert said in right, (said, right, case, ours["permits"].get(case.action), world)
                if said[0] == "escalate":
                    seen.update({f"needs {kind}" for kind, _, _ in said[2]})
                    seen["escalate"] += 1
                else:
                    seen[
                        " ".join(said[:2]) + " approved" * (said[0] == "allow" and bool(said[2]))
                    ] += 1
                if (done := done + 1) == count:
                    return seen


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="scripts/differential")
    parser.add_argument("cases", type=int, nargs="?", default=1_000_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for answer, times in sorted(compare(options.cases, options.seed).items()):
        print(f"{times:9}  {answer}")
    print(f"The kernel and the model agree on {options.cases} decisions.")
