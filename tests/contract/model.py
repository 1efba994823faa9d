"""What `decide` and `narrow` should answer, in the plainest terms. It imports nothing of narrows.

The kernel intersects constraints. The model never does: it keeps each one, and asks them all.
A constraint is a list of options, and an option is a dict with any of `glob`, `span`, `source`
and `beneath`. `cases.py` shows the other shapes.
"""

import re
from functools import cache

RUNS = {
    "healthy": "R0 R1 R2",
    "control_unreachable": "R0 R1",
    "broker_unreachable": "R0",
    "lease_in_grace": "R0",
}
TIERS = ["none", "process", "gvisor"]


@cache
def regex(glob, hide_dots):
    guard, out = "(?![.])" * hide_dots, ""
    for n, part in enumerate(glob.split("/")):
        word = "[^/]*".join(map(re.escape, part.split("*")))
        if part == "**":
            out += f"(/{guard}[^/]*)*"
        else:
            out += "/" * bool(n) + guard * part.startswith("*") + word
    return re.compile(out)


def admits(constraint, value):
    def fits(glob=None, span=None, source=None):
        return (
            (source is None or source in value.sources)
            and (glob is None or regex(glob, value.kind == "path").fullmatch(value.text))
            and (span is None or (span[2] == value.unit and span[0] <= value.amount <= span[1]))
        )

    return any(fits(**option) for option in constraint)


def touches(constraint, value, tree):
    def near(glob=None, span=None, source=None, beneath=False):
        if source and source not in value.sources:
            return False
        if span:  # an amount that cannot be compared is held back
            return span[2] != value.unit or span[0] <= value.amount <= span[1]
        if glob is None:
            return True
        parts = glob.split("/")
        globs = [glob] + [f"{glob}/**"] * beneath
        if tree:  # so is each folder that the glob spells out on its way down
            globs += ["/".join(parts[:n]) for n in range(2, len(parts)) if parts[n - 1] != "**"]
        texts = [value.text] + [f"{value.text}/"] * (value.kind == "url")
        return any(regex(each, False).fullmatch(text) for each in globs for text in texts)

    return any(near(**option) for option in constraint)


def start(grant):
    """Each constraint becomes a list of constraints, all of which must hold."""

    def permit(targets, limits, asks):
        written = [
            (name, option) for name, c in (*targets.items(), *limits.items()) for option in c
        ]
        listed = [{name: [c] for name, c in each.items()} for each in (targets, limits)]
        return *listed, asks, written

    return grant | {"permits": {a: [permit(*p) for p in ps] for a, ps in grant["permits"].items()}}


def narrow(parent, asked, policy=None):
    """The child, or the code of the refusal."""

    def both(one, other):
        targets = {name: one[0][name] + other[0][name] for name in one[0] if name in other[0]}
        limits = {name: one[1].get(name, []) + other[1].get(name, []) for name in one[1] | other[1]}
        return targets, limits, one[2] or other[2], one[3] + other[3]

    def restricted(permit, rule):  # a value that a parent picks may be data, and is not "written"
        targets, limits = dict(permit[0]), dict(permit[1])
        for name, constraint in rule.items():
            side = targets if name in targets else limits
            side[name] = [*side.get(name, []), constraint]
        return targets, limits, permit[2], [each for each in permit[3] if each[0] not in rule]

    grants = [parent] + ([start(policy)] if policy else [])
    if min(asked["depth"], asked["calls"], asked["spend"] or 0) < 0:
        return "delegation.widens"
    if asked["depth"] >= parent["depth"]:
        return "delegation.depth"
    child = {"permits": {}}
    for action, rules in asked["allow"].items():
        if not all(action in grant["permits"] for grant in grants):
            return "delegation.widens"
        permits = parent["permits"][action]
        if policy:
            permits = [both(p, q) for p in permits for q in grants[1]["permits"][action]]
        if rules:
            child["permits"][action] = [restricted(p, rule) for p in permits for rule in rules]
    for key in ("ask", "deny"):
        child[key] = [rule for grant in grants for rule in grant[key]]
    for key in ("depth", "calls", "spend"):
        child[key] = min((g[key] for g in (*grants, asked) if g[key] is not None), default=None)
    return child


def kept(constraints, values, argument):
    if not values:  # the server would choose content or an amount, but no target
        return argument is not None and argument.kind not in ("content", "money")
    return all(admits(constraint, value) for constraint in constraints for value in values)


def holds(world, name, need, case):
    person, (kind, subject, _) = world.people.get(name), need
    if person is None:
        return False
    if kind == "declassify":
        return subject in world.classes and world.classes[subject].owner == name
    if kind == "endorse":
        return person.sole or subject in person.endorses
    if kind == "role" or (kind == "second" and subject):
        return subject in person.roles
    arguments = world.tools[case.action].arguments
    return person.sole or any(
        all(kept([c], case.call.get(n), arguments.get(n)) for n, c in limits.items())
        for limits in person.may.get(case.action, [])
    )


def names(permit, name, value):
    return name in permit[0] and all(admits(c, value) for c in permit[0][name])


def leaks(world, permit, case, classes):
    """Each class, with each place to which this call could carry it and may not."""
    tool = world.tools[case.action]
    server, declared = world.servers[tool.server], tool.arguments

    def spelled(name):
        exact = [
            option
            for written, option in permit[3]
            if written == name
            and ("*" not in option.get("glob", "*") or len({*option.get("span", "ab")[:2]}) == 1)
        ]
        values = case.call[name]
        return len(values) == 1 and name not in case.padded and admits(exact, values[0])

    free = [name for name in case.call if not spelled(name)]
    sent = [name for name in free if name not in declared or declared[name].sent]
    for name in classes:
        cleared = world.classes.get(name)
        remote = not server.local or server.tier == "none" or server.network
        if remote and (free or server.stores) and not (cleared and tool.server in cleared.servers):
            yield "declassify", name, f"server:{tool.server}"
        for argument, values in case.call.items() if sent or server.stores else ():
            for value in values:
                if value.kind in ("url", "email") or getattr(declared.get(argument), "outside", 0):
                    if cleared and admits(cleared.targets.get(value.kind, []), value):
                        continue
                    if (
                        cleared
                        and case.action in cleared.actions
                        and names(permit, argument, value)
                    ):
                        continue
                    where = (
                        "/".join(value.text.split("/")[:3]) if value.kind == "url" else value.text
                    )
                    yield "declassify", name, f"{value.kind}:{where}"


def needs_under(world, permit, case):
    action, tool = case.action, world.tools[case.action]
    needs = {("approve", action, "asks")} if permit[2] else set()
    for name, constraints in permit[1].items():
        if not kept(constraints, case.call.get(name), tool.arguments.get(name)):
            needs.add(("approve", action, name))
    for name, declared in tool.arguments.items():
        if declared.kind == "money" and not case.call.get(name):
            needs.add(("approve", action, name))
    for name, values in case.call.items():
        declared = tool.arguments.get(name)
        for value in values if declared is None or declared.kind != "content" else ():
            label = getattr(declared, "label", "") or f"{action}.{name}"
            if names(permit, name, value):
                continue
            if value.kind == "money":
                needs.add(("approve", action, name))
                continue
            needs |= {("attest", v, "") for v, labels in world.verifiers.items() if label in labels}
            if "created" not in value.sources or value.kind in ("email", "url"):
                needs.add(("endorse", label, value.text))
    needs.update(leaks(world, permit, case, case.classes))
    return {need for need in needs if not holds(world, case.standing.get(need), need, case)}


def decide(world, grant, case):
    """Every right answer: permits that ask for equally little may be taken in any order."""
    action, tool = case.action, world.tools[case.action]

    def touched(rules):
        def hit(name, constraint):
            tree = name in tool.arguments and tool.arguments[name].tree
            return any(touches(constraint, value, tree) for value in case.call.get(name, []))

        return any(a == action and all(hit(*each) for each in rule.items()) for a, rule in rules)

    if not world.not_before - 5 <= case.now < world.not_after:
        return {("deny", "bundle.expired")}
    if action not in grant["permits"]:
        return {("deny", "grant.action")}
    if touched(grant["deny"]):
        return {("deny", "grant.deny")}

    roles = case.roles | (
        world.people[case.principal].roles if case.principal in world.people else set()
    )
    true = {"": True, "role": "treasury" in roles, "class": "secret" in case.classes, "error": None}
    rules = [r for r in world.rules if r.scope in (None, action, tool.server, tool.risk)]
    if any(rule.when == "error" for rule in rules):
        return {("deny", "policy.error")}
    rules = [rule for rule in rules if true[rule.when]]
    if any(rule.forbids and not rule.obligation for rule in rules):
        return {("deny", "policy.forbid")}
    for layer, governs in world.layers.items():
        permitted = any(rule.layer == layer and not rule.forbids for rule in rules)
        if (governs is None or action in governs) and not permitted:
            return {("deny", "policy.no_permit")}
    asks = ("approve", action, "asks")
    meaning = {
        "": [],
        "unattended": [],
        "approval": [asks],
        "approval:treasury": [("role", "treasury", "")],
        "second_approver": [asks, ("second", "", "")],
        "second_approver:treasury": [asks, ("second", "treasury", "")],
        "attestation:callback": [("attest", "callback", "")],
    }
    if any(rule.obligation not in meaning for rule in rules):
        return {("deny", "policy.obligation")}
    more = {need for rule in rules for need in meaning[rule.obligation]}
    more |= {asks} if touched(grant["ask"]) else set()
    more |= {("approve", action, "repeat")} if case.repeat else set()
    unattended = any(rule.obligation == "unattended" for rule in rules)

    found = [(needs_under(world, permit, case), permit) for permit in grant["permits"][action]]
    least = min(len(needs) for needs, _ in found)
    return {
        answer(world, permit, case, needs | more, unattended)
        for needs, permit in found
        if len(needs) == least
    }


def answer(world, permit, case, needs, unattended):
    tool = world.tools[case.action]
    if unattended and any(kind != "attest" for kind, _, _ in needs):
        return "deny", "policy.conflict"
    risk = "R1" if tool.risk == "R0" and tool.classes else tool.risk
    if needs or any(leaks(world, permit, case, case.could_hold)):
        risk = "R2"
    if risk not in RUNS.get(case.health, ""):
        return "deny", f"kernel.{case.health}"
    server = world.servers[tool.server]
    if server.local and TIERS.index(server.tier) < TIERS.index(world.tiers.get(risk, "none")):
        return "deny", "sandbox.tier"
    if not needs:
        return "allow", risk, (), ()

    approvals = [a for a in case.approvals if a.of_this and case.now < a.expires]
    attestations = [a for a in case.attestations if a.of_this and a.of_these_records]
    if not all(a.confirmed for a in attestations):
        return "deny", "attestation.denied"
    people = {a.person for a in approvals}

    def met(need):
        if need[0] == "attest":
            return any(a.verifier == need[1] for a in attestations)
        able = {name for name in people if holds(world, name, need, case)}
        if need[0] != "second":
            return bool(able)
        firsts = {name for name in people if holds(world, name, ("approve", "", ""), case)}
        return any(second not in (first, case.principal) for first in firsts for second in able)

    if missing := sorted(need for need in needs if not met(need)):
        return "escalate", tuple(sorted(needs)), tuple(missing)
    return "allow", "R2", tuple(a.id for a in approvals), tuple(a.id for a in attestations)
