"""What a new bundle changes, in words for the person who has to agree to it."""

import json
import shlex
from collections.abc import Callable, Iterator, Mapping
from difflib import unified_diff
from math import inf
from typing import Any, Literal

import msgspec
from msgspec import Struct, structs

from narrows.config.patterns import write_pattern
from narrows.contract.bundle import Bundle, DataClass, Person
from narrows.contract.constraint import Constraint, Option, Range, within
from narrows.contract.grant import Grant, Limits, Permit, Rules
from narrows.contract.kinds import write_money
from narrows.contract.manifest import Server, Tool
from narrows.wire.visible import visible

Direction = Literal["widens", "narrows", "changes"]

_SIGNED: dict[str, Any] = {"version": 0, "key": "", "not_before": 0, "not_after": 0}
_PLAIN = ("records", "verifiers", "sandboxes", "lookups", "layers", "tiers")
_SETTINGS = (
    "identity",
    "network",
    "model",
    "approvals",
    "timing",
    "alerts",
    "telemetry",
    "screening",
)


class Change(Struct, frozen=True):
    """Its text is inert: whatever a server or a file put there shows, and does nothing."""

    direction: Direction
    subject: str
    details: tuple[str, ...] = ()


def unsigned(bundle: Bundle) -> Bundle:
    return Bundle(**structs.asdict(bundle) | _SIGNED)


def to_start(old: Bundle, new: Bundle) -> list[Change]:
    """What would run, or be contacted, on terms that the operator has not yet agreed to."""
    found = []
    for name, server in new.servers.items():
        before = old.servers.get(name)
        if before is None or _terms(before) != _terms(server):
            word = "changed" if before else "new"
            found.append(_change("changes", f"server {name} ({word})", *_terms(server)))
    for part in ("records", "verifiers"):
        for name, source in getattr(new, part).items():
            terms, before = _contact(source), getattr(old, part).get(name)
            if terms and terms != _contact(before):
                found.append(_change("changes", f"{part}.{name}", *terms))
    if ranges := set(new.network.private) - set(old.network.private):
        found.append(_change("widens", "network.private", *sorted(ranges)))
    return found


def recoded(old: Bundle, new: Bundle) -> list[Change]:
    """The servers whose code, though not their command, is other than it was."""
    return [
        _change("changes", f"server {name} (its code has changed)", *_terms(server))
        for name, server in new.servers.items()
        if (before := old.servers.get(name))
        and _terms(before) == _terms(server)
        and before.code != server.code
    ]


def changes(old: Bundle, new: Bundle) -> list[Change]:
    kept = {action: tool for action, tool in old.tools.items() if tool.server in new.servers}
    found = [
        *_each("server", old.servers, new.servers, _server),
        *_each("tool", kept, new.tools, _tool),
        *_each("grant", old.grants, new.grants, _grant),
        *_each("class", old.classes, new.classes, _class),
        *_each("person", old.people, new.people, _person),
    ]
    for part in _PLAIN:
        found += _each(part, getattr(old, part), getattr(new, part), _plain)
    for part in _SETTINGS:
        found += _each("settings", {part: getattr(old, part)}, {part: getattr(new, part)}, _plain)
    added = [a for a, tool in new.tools.items() if a not in old.tools and tool.definition]
    fresh = [action for action in added if new.tools[action].server in old.servers]
    for action in fresh:  # a server that was agreed to now says something new
        found.append(_change("changes", f"tool {action} (new)", *_diff({}, new.tools[action])))
    return found


def describe(constraint: Constraint) -> str:
    return " or ".join(map(_option, constraint)) or "nothing"


Lines = Iterator[tuple[Direction, str]]


def _each(
    noun: str, old: Mapping[str, Any], new: Mapping[str, Any], compare: Callable[[Any, Any], Lines]
) -> Iterator[Change]:
    for name in {**new, **old}:
        if old.get(name) != new.get(name):
            grouped: dict[Direction, list[str]] = {}
            for direction, line in compare(old.get(name), new.get(name)):
                grouped.setdefault(direction, []).append(line)
            for direction, lines in grouped.items():
                yield _change(direction, f"{noun} {name}", *lines)


def _change(direction: Direction, subject: str, *details: str) -> Change:
    return Change(direction, visible(subject), tuple(map(visible, details)))


def _plain(old: object, new: object) -> Lines:
    if new is None:
        yield "changes", "removed"
    else:
        yield from (("changes", line) for line in _diff(old or {}, new))


def _server(old: Server | None, new: Server | None) -> Lines:
    if old:  # a new one was shown before it was started
        yield from _plain(old, new)


def _tool(old: Tool | None, new: Tool | None) -> Lines:
    if old and (new or old.definition):
        yield from _plain(old, new)


def _grant(old: Grant | None, new: Grant | None) -> Lines:
    if new is None:
        yield "narrows", "removed"
        return
    before = old or Grant()
    yield from (("widens", line) for line in _permitted(new, before, ""))
    yield from (("narrows", line) for line in _permitted(before, new, "no longer "))
    for word, was, now in (("ask", before.ask, new.ask), ("deny", before.deny, new.deny)):
        yield from (("widens", line) for line in _ruled(was, now, f"no longer {word}"))
        yield from (("narrows", line) for line in _ruled(now, was, word))
    if new.tripwire != before.tripwire:
        looser = (new.tripwire or inf) > (before.tripwire or inf)
        yield _way(looser), f"tripwire: {before.tripwire or 'none'} -> {new.tripwire or 'none'}"
    if new.depth != before.depth:
        yield _way(new.depth > before.depth), f"delegate: {before.depth} -> {new.depth}"
    meters = {**before.budget.meters(), **new.budget.meters()}
    limits = {meter: (before.budget.limit(meter), new.budget.limit(meter)) for meter in meters}
    for name in ("concurrency", "seconds"):
        limits[name] = getattr(before.budget, name), getattr(new.budget, name)
    if (before.budget.spend is None) != (new.budget.spend is None):
        yield _way(new.budget.spend is None), f"spend is {'un' * (new.budget.spend is None)}metered"
    for name, (then, limit) in limits.items():
        if limit is not None and then != limit:
            unit = name.partition(":")[2]
            shown = write_money(limit, unit) if unit else f"{limit} {name}"
            yield _way(not old or (then is not None and limit > then)), f"budget: {shown}"


def _permitted(ours: Grant, theirs: Grant, prefix: str) -> Iterator[str]:
    """The permits of `ours` that lie inside none of `theirs`."""
    yield from _grouped(
        (f"{prefix}{'with approval' if permit.asks else 'allow'}", action, _terms_of(permit))
        for action, permits in ours.permits.items()
        for permit in permits
        if not any(map(permit.within, theirs.permits.get(action, ())))
    )


def _ruled(ours: Rules, theirs: Rules, word: str) -> Iterator[str]:
    yield from _grouped(
        (word, action, _limits(rule))
        for action, rules in ours.items()
        for rule in rules
        if rule not in theirs.get(action, ())
    )


def _grouped(rules: Iterator[tuple[str, str, str]]) -> Iterator[str]:
    """A wildcard spells out the same rule for many tools. It is shown once."""
    groups: dict[tuple[str, str, str], list[str]] = {}
    for word, action, terms in rules:
        server, _, tool = action.partition(".")
        groups.setdefault((word, server, terms), []).append(tool)
    for (word, server, terms), tools in groups.items():
        names = tools[0] if len(tools) == 1 else f"{{{', '.join(tools)}}}"
        yield f"{word} {server}.{names}{terms and ' where '}{terms}"


def _class(old: DataClass | None, new: DataClass | None) -> Lines:
    before, after = old or DataClass(""), new or DataClass("")
    if before.owner != after.owner:
        yield "changes", f"owner: {after.owner or 'nobody'}"
    yield from _members("reaches", before.servers, after.servers)
    yield from _members("reaches the granted targets of", before.actions, after.actions)
    for kind in {**before.targets, **after.targets}:
        was, now = before.targets.get(kind, ()), after.targets.get(kind, ())
        if not within(now, was):
            yield "widens", f"reaches {kind} {describe(now)}"
        if not within(was, now):
            yield "narrows", f"no longer reaches all of {kind} {describe(was)}"


def _person(old: Person | None, new: Person | None) -> Lines:
    before, after = old or Person(), new or Person()
    if before.sole != after.sole:
        yield _way(after.sole), f"{'may' if after.sole else 'may no longer'} approve anything"
    yield from _members("has the role", before.roles, after.roles)
    yield from _members("endorses", before.endorses, after.endorses)
    yield from (("widens", line) for line in _ruled(after.may, before.may, "may approve"))
    yield from (("narrows", line) for line in _ruled(before.may, after.may, "no longer approves"))


def _members(verb: str, old: frozenset[str], new: frozenset[str]) -> Lines:
    if new - old:
        yield "widens", f"{verb} {', '.join(sorted(new - old))}"
    if old - new:
        yield "narrows", f"no longer {verb} {', '.join(sorted(old - new))}"


def _way(wider: bool) -> Direction:
    return "widens" if wider else "narrows"


def _terms_of(permit: Permit) -> str:
    return _limits(permit.targets | permit.limits)


def _limits(limits: Limits) -> str:
    return "; ".join(f"{name} is {describe(limit)}" for name, limit in limits.items())


def _option(option: Option) -> str:
    words = [write_pattern(option.pattern) + "/**" * option.beneath] if option.pattern else []
    words += [_range(option.range)] if option.range else []
    for source in sorted(option.sources):
        words.append("as on record" if source == "matches" else f"in {source.replace(':', ' ')}")
    return " and ".join(words) or "anything"


def _range(span: Range) -> str:
    low, high = (
        write_money(int(end), span.unit) if span.unit else str(end) for end in (span.low, span.high)
    )
    if low == high:
        return low
    ends = [f"from {low}"] * (span.low != (0 if span.unit else Range().low))
    return " ".join(ends + [f"up to {high}"] * (span.high != Range().high)) or f"any {span.unit}"


def _terms(server: Server) -> list[str]:
    if not server.command:
        return _contact(server) + _stated(server, "grant")
    confined = "NOT CONFINED" if server.sandbox == "none" else f"confined ({server.sandbox})"
    lines = [f"runs: {shlex.join(server.command)}", confined]
    return lines + _stated(server, "read", "write", "network", "env")


def _contact(source: object) -> list[str]:
    return _stated(source, "url", "headers", "database", "query")


def _stated(table: object, *names: str) -> list[str]:
    values = {name: _builtins(getattr(table, name, None)) for name in names}
    return [f"{name}: {json.dumps(value)}" for name, value in values.items() if value]


def _diff(old: object, new: object) -> list[str]:
    lines = unified_diff([*_flat(_builtins(old))], [*_flat(_builtins(new))], n=0, lineterm="")
    return [f"{line[0]} {line[1:]}" for line in list(lines)[2:] if line[0] != "@"]


def _flat(value: object, path: str = "") -> Iterator[str]:
    """One line for each value, and for each line of a text, under its whole path."""
    if isinstance(value, dict) and (value or not path):
        for name, item in value.items():
            yield from _flat(item, f"{path}.{name}" if path else name)
    elif isinstance(value, str):
        yield from (f"{path}: {line}" for line in value.split("\n"))
    elif isinstance(value, float) and value.is_integer():  # a default of 300 is stored as 300.0
        yield f"{path} = {value:.0f}"
    else:
        yield f"{path} = {json.dumps(value, ensure_ascii=False)}"


def _builtins(value: object) -> object:
    return msgspec.to_builtins(value, order="deterministic")
