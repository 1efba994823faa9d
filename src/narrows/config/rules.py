"""`allow`, `ask`, `deny` and `may`, spelled out for each pinned tool."""

from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal, get_args

from msgspec import structs

from narrows.config.constraints import Constraints
from narrows.config.keys import Key, nearest, several, typed
from narrows.config.schema import CallTable, GrantTable, RulesTable, RuleTable
from narrows.config.tools import ASKS_THE_CLIENT, errand
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import digest
from narrows.contract.constraint import Option, intersect
from narrows.contract.grant import Grant, Limits, Permit, Rules
from narrows.contract.kinds import Kind, Place
from narrows.contract.manifest import Argument, Errand, Tool
from narrows.contract.refusal import Refused
from narrows.wire.places import place_of

Use = Literal["allow", "ask", "deny"]

_TARGET_KINDS: tuple[Kind, ...] = tuple(kind for kind in get_args(Kind) if kind != "content")
_BUILT_IN = ("kernel", "model", "egress")
_ON_RECORD = (Option(sources=frozenset({"matches"})),)


class RuleReader:
    """Reads rules against the servers, tools and records of `bundle`."""

    def __init__(self, bundle: Bundle, warnings: list[str]) -> None:
        self._bundle, self._warnings = bundle, warnings
        self.constraints = Constraints(bundle.records, self._name_lookup)
        self.lookups: dict[str, tuple[Errand, Key]] = {}

    def grant(self, table: GrantTable, key: Key) -> Grant:
        permits: dict[str, tuple[Permit, ...]] = {}
        held: dict[Use, Rules] = {"ask": {}, "deny": {}}
        use: Use
        for use in ("allow", "ask", "deny"):
            for action, limits, by_kind in self._each(getattr(table, use), key / use, use):
                if use != "deny":
                    tool = self._bundle.tools[action]
                    named = _of_known_kind(tool, limits) if by_kind else limits
                    _add(permits, action, _permit(tool, named, asks=use == "ask"))
                if use != "allow":
                    # By kind, any one argument holds the call back. By name, all of them together.
                    singly = [{name: limit} for name, limit in limits.items() if by_kind]
                    for rule in singly or [limits]:
                        _add(held[use], action, rule)
        return Grant(permits=permits, ask=held["ask"], deny=held["deny"], depth=table.delegate)

    def rules(self, table: RulesTable, key: Key) -> Rules:
        rules: Rules = {}
        for action, limits, _ in self._each(table, key, "allow"):
            _add(rules, action, limits)
        return rules

    def actions(self, written: str, key: Key, use: Use) -> list[str]:
        """A mistake in a rule that holds calls back would let them through, so it is refused."""
        tools = self._bundle.tools
        if "*" not in written:
            found = [written] if written in tools else []
        else:
            found = [action for action in tools if self._covers(written, action, use)]
        if not found:
            known = {f"{tool.server}.*" for tool in tools.values()} if "*" in written else tools
            self._never(key, "names no tool", nearest(written, {*known} - {written}), use)
        return found

    def _covers(self, wildcard: str, action: str, use: Use) -> bool:
        tool = self._bundle.tools[action]
        if not fnmatchcase(action, wildcard):
            return False
        if use == "deny":
            return True
        built_in = self._bundle.servers[tool.server].protocol in _BUILT_IN
        return tool.name not in ASKS_THE_CLIENT and (
            not built_in or wildcard.startswith(f"{tool.server}.")
        )

    def _each(self, table: RulesTable, key: Key, use: Use) -> Iterator[tuple[str, Limits, bool]]:
        for written, listed in table.items():
            actions = self.actions(written, key / written, use)
            if listed == []:
                self._never(key / written, "is an empty list", "Write {} for any call.", use)
            for rule, at in several(listed, key / written):
                if "*" in written:
                    yield from (
                        (a, each, True) for a, each in self._by_kind(actions, rule, at, use)
                    )
                elif actions and (limits := self._by_name(written, rule, at, use)) is not None:
                    yield written, limits, False

    def _by_name(self, action: str, rule: RuleTable, key: Key, use: Use) -> Limits | None:
        arguments, limits = self._bundle.tools[action].arguments, {}
        for name, written in rule.items():
            if name not in arguments:
                self._never(
                    key / name, f"is no argument of {action}", nearest(name, arguments), use
                )
                return None  # without its constraint, the rule would say more than was meant
            limits[name] = self.constraints.read(
                written, arguments[name], self._place(action), key / name, use != "allow"
            )
        return limits

    def _by_kind(
        self, actions: list[str], rule: RuleTable, key: Key, use: Use
    ) -> Iterator[tuple[str, Limits]]:
        for kind in rule.keys() - set(_TARGET_KINDS):
            fix = f"{nearest(kind, _TARGET_KINDS)} To limit an argument, name its tool in full."
            raise (key / kind).wrong("is no kind of target, as a key under a wildcard must be", fix)
        unused = set(rule) if actions else set()
        for action in actions:
            limits: Limits = {}
            for name, argument in self._bundle.tools[action].arguments.items():
                for kind in _kinds(argument):
                    if kind in rule:
                        unused.discard(kind)
                        limits[name] = limits.get(name, ()) + self.constraints.read(
                            rule[kind],
                            structs.replace(argument, kind=kind),
                            self._place(action),
                            key / kind,
                            use != "allow",
                        )
            if limits or not rule or use == "allow":
                yield action, limits
        for kind in sorted(unused):
            fault = "can never match: none of those tools has an argument of that kind"
            self._warnings.append((key / kind).warning(fault, "Check the server's manifest."))

    def _never(self, key: Key, fault: str, fix: str, use: Use) -> None:
        if use != "allow":
            raise key.wrong(f"{fault}, so the rule can never match", fix)
        self._warnings.append(key.warning(f"{fault}, so the rule can never match", fix))

    def _place(self, action: str) -> Place:
        return place_of(
            self._bundle.servers[self._bundle.tools[action].server], self._bundle.folder
        )

    def _name_lookup(self, table: CallTable, key: Key) -> str:
        call = errand(table, "", self._bundle.tools, key)
        name = digest("lookup", structs.asdict(call))[:16]
        self.lookups.setdefault(name, (call, key))
        return name


def delegated(
    bundle: Bundle, allow: list[str] | Mapping[str, Any], among: Collection[str] | None = None
) -> Rules:
    """What a parent asks for its child: a list of actions, or a table like a grant's `allow`.

    Only the actions `among`, which are the parent's, are known here. It may come from a model, so
    any mistake is refused, and so is a lookup that the bundle does not fix.
    """
    key, mistakes = Key("The delegation") / "allow", list[str]()
    if isinstance(allow, list):
        allow = {action: {} for action in typed(allow, list[str], key)}
    tools = {action: bundle.tools[action] for action in (bundle.tools if among is None else among)}
    reader = RuleReader(structs.replace(bundle, tools=tools), mistakes)
    rules = reader.rules(typed(allow, RulesTable, key), key)
    for name in reader.lookups.keys() - bundle.lookups.keys():
        mistakes.append(reader.lookups[name][1].warning("is in no grant", "Leave it out."))
    if mistakes:
        raise Refused("delegation.widens", mistakes[0])
    return rules


def _kinds(argument: Argument) -> tuple[Kind, ...]:
    """A URI is read as a path or as a URL, so what is said of those is said of it."""
    return ("uri", "path", "url") if argument.kind == "uri" else (argument.kind,)


def _of_known_kind(tool: Tool, limits: Limits) -> Limits:
    """I3: a kind names no argument that is only taken for an `id`, and frees none of its record."""
    return {
        name: intersect(limit, _ON_RECORD) if tool.arguments[name].matches else limit
        for name, limit in limits.items()
        if tool.arguments[name].described
    }


def _permit(tool: Tool, limits: Limits, *, asks: bool) -> Permit:
    targets: Limits = {name: _ON_RECORD for name, each in tool.arguments.items() if each.matches}
    content: Limits = {}
    for name, limit in limits.items():
        plain = tuple(structs.replace(option, beneath=False) for option in limit)
        (content if tool.arguments[name].kind == "content" else targets)[name] = plain
    return Permit(targets, content, asks)


def _add(table: dict[str, tuple[Any, ...]], action: str, rule: object) -> None:
    if rule not in table.get(action, ()):
        table[action] = (*table.get(action, ()), rule)
