"""The worst that a task can do with no approval, from the bundle alone.

It may list more than `decide` would allow, and never less: a policy that reads the context, and an
`ask` or `deny` on some values, are named beside an action and not subtracted from it.
"""

from collections.abc import Iterator

from msgspec import Struct

from narrows.config.changes import Change, describe
from narrows.contract.bundle import Bundle, Sandbox
from narrows.contract.canonical import select
from narrows.contract.constraint import Constraint, admits, intersect
from narrows.contract.flow import OWN_CONNECTION, leaves, stores
from narrows.contract.grant import Grant, Limits, Permit
from narrows.contract.kinds import Place, read, write_money
from narrows.contract.manifest import Tool
from narrows.contract.refusal import Refused
from narrows.contract.trusted import TrustedBundle
from narrows.wire.visible import visible


class Way(Struct, frozen=True):
    """One way to call an action unattended."""

    action: str
    permit: Permit
    made: frozenset[str]  # the arguments in which the task can name what it has made


class Exit(Struct, frozen=True):
    """One way for a class to leave: to the action's server, or for the targets of an argument."""

    data_class: str
    action: str
    argument: str = ""
    targets: Constraint = ()
    server: str = ""  # if it is not the action's


class Reach(Struct, frozen=True):
    ways: list[Way]
    holds: frozenset[str]
    exits: list[Exit]


def reach(bundle: TrustedBundle, name: str) -> Reach:
    """What a task has read after an approved call can leave unattended, so that counts as held."""
    grant = bundle.grants[name]
    tools = [bundle.tools[action] for action in grant.permits]
    ways = [
        Way(action, permit, _made(tools, bundle.tools[action]))
        for action, permits in grant.permits.items()
        if not _always_held(bundle, grant, action)
        for permit in permits
        if not permit.asks
    ]
    ways = [way for way in ways if not _always_asks(bundle.tools[way.action], way)]
    sandbox = bundle.sandboxes.get(name, Sandbox())
    errands = [*bundle.lookups.values(), *(a.lookup for t in tools for a in t.arguments.values())]
    tools += [bundle.tools[errand.action] for errand in errands if errand]
    holds = sandbox.classes.union(*(tool.returns.classes for tool in tools))
    if sandbox.read or sandbox.write or any(stores(bundle, tool.server)[0] for tool in tools):
        holds |= bundle.classes.keys()  # another task may have left any class there
    exits = [each for held in sorted(holds) for way in ways for each in _exits(bundle, held, way)]
    return Reach(ways, holds, exits)


def report(bundle: TrustedBundle, name: str) -> list[dict[str, object]]:
    """One row for each way to act, and for each class and destination. `text` says it in words."""
    grant, found = bundle.grants[name], reach(bundle, name)
    rows: list[dict[str, object]] = []
    for way in found.ways:
        tool, limits = bundle.tools[way.action], _described(bundle.tools[way.action], way)
        terms = [f"{argument} is {limit}" for argument, limit in limits.items()]
        terms += [f"any {argument} asks" for argument in _unnamed(tool, way)]
        terms += [f"at most {total} in all" for total in _totals(grant, tool, way)]
        for rule in (*grant.ask.get(way.action, ()), *grant.deny.get(way.action, ())):
            terms.append(f"not where {_rule(rule)}")
        if bundle.layers and bundle.policy(way.action).reads:
            terms.append("policy may narrow this")
        kind = "read" if tool.readonly else "effect"
        text = f"{way.action} ({tool.risk}){': ' if terms else ''}{'; '.join(terms)}"
        rows.append(
            {"kind": kind, "action": way.action, "risk": tool.risk, "targets": limits, "text": text}
        )
    flows = dict.fromkeys((each.data_class, _where(bundle, each)) for each in found.exits)
    rows += [
        {"kind": "flow", "class": held, "to": where, "text": f"{held} can reach {where}"}
        for held, where in flows
    ]
    return [{"grant": name, **row} for row in rows]


def reach_changes(old: Bundle, new: Bundle) -> Iterator[Change]:
    """Effects and flows; a new grant's rules are already shown, so only its flows are."""
    for name in new.grants:
        kinds = ("effect", "flow") if name in old.grants else ("flow",)
        was, now = (
            [row["text"] for row in report(_as_if_signed(each), name) if row["kind"] in kinds]
            if name in each.grants
            else []
            for each in (old, new)
        )
        if more := [visible(str(text)) for text in now if text not in was]:
            yield Change("widens", f"what {name} can do unattended", tuple(more))
        if less := [visible(f"no longer: {text}") for text in was if text not in now]:
            yield Change("narrows", f"what {name} can do unattended", tuple(less))


def _as_if_signed(bundle: Bundle) -> TrustedBundle:
    return TrustedBundle(**{name: getattr(bundle, name) for name in Bundle.__struct_fields__})


def _always_held(bundle: TrustedBundle, grant: Grant, action: str) -> bool:
    if {} in (*grant.ask.get(action, ()), *grant.deny.get(action, ())):
        return True
    if not bundle.layers or (policy := bundle.policy(action)).reads:
        return False
    if any(
        rule.cedar["conditions"] or "entity" in rule.cedar["principal"] for rule in policy.rules
    ):
        return False  # it can turn on who the principal is
    try:
        return any(need.kind != "attest" for need in policy.judge("", {}).needs)
    except Refused:
        return True


def _made(tools: list[Tool], user: Tool) -> frozenset[str]:
    uses = {use for tool in tools if tool.server == user.server for use in tool.returns.usable_as}
    return frozenset(
        name
        for name, declared in user.arguments.items()
        if f"{user.name}.{name}" in uses and declared.kind not in ("email", "url", "money")
    )


def _exits(bundle: Bundle, name: str, way: Way) -> Iterator[Exit]:
    tool, cleared = bundle.tools[way.action], bundle.classes.get(name)
    if cleared is None:
        return
    if way.action == OWN_CONNECTION:  # it sends what it mounts with no call, approved or not
        for server in sorted(cleared.servers & bundle.servers.keys()):
            own = admits(way.permit.targets["server"], read("id", server, Place()))
            if own and bundle.servers[server].outside and stores(bundle, server)[0]:
                yield Exit(name, way.action, server=server)
    if bundle.servers[tool.server].outside:
        if tool.server not in cleared.servers:
            return  # only calls that the grant spells out in full go there
        yield Exit(name, way.action)
    for argument, declared in tool.arguments.items():
        if leaves(declared) or declared.kind == "uri":
            named, open_ = (
                way.permit.targets.get(argument, ()),
                cleared.targets.get("url" if declared.kind == "uri" else declared.kind, ()),
            )
            targets = open_ if argument in way.made else intersect(named, open_)
            if targets := targets + (named if way.action in cleared.actions else ()):
                yield Exit(name, way.action, argument, targets)


def _unnamed(tool: Tool, way: Way) -> list[str]:
    return [
        name
        for name, declared in tool.arguments.items()
        if declared.kind != "content" and not way.permit.targets.get(name) and name not in way.made
    ]


def _always_asks(tool: Tool, way: Way) -> bool:
    """The schema demands a target, and nothing endorses one. An empty address is no target."""
    schema = tool.definition.get("inputSchema", {})
    return any(
        name in schema.get("required", ())
        and list(select(schema, f"properties.{name}.type")) == ["string"]
        and tool.arguments[name].kind != "email"
        for name in _unnamed(tool, way)
    )


def _described(tool: Tool, way: Way) -> dict[str, str]:
    found = {}
    for name in tool.arguments:
        words = [describe(named)] if (named := way.permit.targets.get(name)) else []
        words += ["what the task made"] if name in way.made else []
        if words:
            found[name] = " or ".join(words)
    return found | {name: describe(limit) for name, limit in way.permit.limits.items()}


def _totals(grant: Grant, tool: Tool, way: Way) -> Iterator[str]:
    """The most for one amount, on every call of the budget, unless `spend` is less."""
    for name, options in way.permit.targets.items():
        most: dict[str, int] = {}
        for span in (option.range for option in options if option.range and option.range.unit):
            most[span.unit] = max(most.get(span.unit, 0), int(span.high))
        for unit, amount in most.items():
            cap = grant.budget.limit(f"spend:{unit}") if tool.arguments[name].spends else None
            total = amount * grant.budget.calls
            yield write_money(total if cap is None else min(total, cap), unit)


def _rule(rule: Limits) -> str:
    return " and ".join(f"{name} is {describe(limit)}" for name, limit in rule.items())


def _where(bundle: Bundle, each: Exit) -> str:
    server = each.server or bundle.tools[each.action].server
    return describe(each.targets) if each.argument else f"the server {server}"
