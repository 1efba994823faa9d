"""Grants that name too much, and those that bring together all that a theft of data needs."""

from collections.abc import Iterator
from pathlib import Path

from narrows.app.doctor.report import Finding, Item, Severity
from narrows.config.reach import Exit, Reach, reach
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import MAX_INTEGER
from narrows.contract.constraint import Constraint, Option, admits
from narrows.contract.flow import leaves
from narrows.contract.kinds import Kind, Place, read
from narrows.contract.manifest import Tool
from narrows.contract.trusted import TrustedBundle

# No operator means these, so a constraint that admits one admits whatever an attacker picks.
_STRANGERS: dict[Kind, tuple[str, ...]] = {
    "email": ("anyone@stranger.example.org",),
    "url": ("https://stranger.invalid/", "http://stranger.invalid/"),
    "path": ("/stranger/file", str(Path.home() / "stranger/file")),
    "id": ("stranger",),
}


def check(bundle: TrustedBundle) -> Iterator[Item | Finding]:
    for name, grant in bundle.grants.items():
        found = reach(bundle, name)
        effects = {way.action for way in found.ways if not bundle.tools[way.action].readonly}
        text = f"actions: {len(grant.permits)}, effects with no approval: {len(effects)}"
        yield Item("grant", name, f"{text}, calls: {grant.budget.calls}")
        yield from _broad(bundle, name, found)
        yield from _combined(bundle, name, found)


def _broad(bundle: Bundle, name: str, found: Reach) -> Iterator[Finding]:
    for way in found.ways:
        tool = bundle.tools[way.action]
        for argument, limit in way.permit.targets.items():
            declared, subject = tool.arguments[argument], f"{name}: {way.action} {argument}"
            matters = leaves(declared) or declared.kind == "path" or tool.risk == "R2"
            if matters and tool.server != "model" and _is_open(declared.kind, limit):
                contained = tool.readonly or not bundle.servers[tool.server].outside
                severity: Severity = "low" if contained and declared.kind == "id" else "medium"
                text = f"With no approval, a task can name any {declared.kind} here."
                fix = "Name the values that the job needs, or move the rule to `ask`."
                yield Finding(severity, "grant.broad", subject, text, fix)
            elif (
                declared.kind == "money"
                and declared.spends
                and bundle.grants[name].budget.spend is None
            ):
                text = "Each amount is limited, but not their sum."
                yield Finding("medium", "grant.broad", subject, text, "Add `spend` to the budget.")


def _is_open(kind: Kind, limit: Constraint) -> bool:
    if kind == "money" and any(each.range and each.range.high >= MAX_INTEGER for each in limit):
        return True
    strangers = (read(kind, text, Place("/")) for text in _STRANGERS.get(kind, ()))
    return Option() in limit or any(admits(limit, each) for each in strangers)


def _combined(bundle: Bundle, name: str, found: Reach) -> Iterator[Finding]:
    """I3 confines each class to its `may_reach`, so how bad this is turns on what that leaves."""
    inputs = sorted(a for a in bundle.grants[name].permits if _is_external(bundle, bundle.tools[a]))
    outputs = sorted({way.action for way in found.ways if way.action in inputs})
    if not (found.holds and outputs):
        return
    exits = [
        each for each in found.exits if each.action in outputs and not _goes_home(bundle, each)
    ]
    text = (
        f"It can read what outsiders write ({_some(inputs)}), hold {_some(sorted(found.holds))}"
        f" data, and reach outside with no approval ({_some(outputs)}). "
    )
    split = "Split the job between two grants, move those actions to `ask`"
    if not exits:
        text += "The kernel holds back any call that could carry that data."
        yield Finding("low", "grant.combination", name, text, f"{split}, or accept it.")
        return
    anywhere = any(
        each.argument
        and _is_open(bundle.tools[each.action].arguments[each.argument].kind, each.targets)
        for each in exits
    )
    where = "a place of an attacker's choice" if anywhere else "the places that the config names"
    text += f"The data can leave by {_some(sorted({each.action for each in exits}))}, for {where}."
    fix = f"{split}, or narrow the class's `may_reach`. See `narrows reach`."
    yield Finding("high" if anywhere else "medium", "grant.combination", name, text, fix)


def _is_external(bundle: Bundle, tool: Tool) -> bool:
    outside = bundle.servers[tool.server].outside or any(map(leaves, tool.arguments.values()))
    return outside and tool.server != "model"


def _goes_home(bundle: Bundle, way_out: Exit) -> bool:
    """Back to a server that it came from."""
    server = bundle.tools[way_out.action].server
    return not way_out.argument and any(
        tool.server == server and way_out.data_class in tool.returns.classes
        for tool in bundle.tools.values()
    )


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
