"""Cedar in five layers. Cedar says which rules match; what that means is composed here.

Every rule is compiled to a permit, so that one evaluation returns all that match.
"""

import json
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Literal

import cedarpy
from msgspec import Struct

from narrows.contract.assurance import SCORES
from narrows.contract.bundle import Bundle, LayerName
from narrows.contract.canonical import Json, Object, canonical
from narrows.contract.needs import Need
from narrows.contract.refusal import Refused

_NEEDS: dict[str, Literal["role", "second", "attest"]] = {
    "approval": "role",
    "second_approver": "second",
    "attestation": "attest",
}


class Rule(Struct, frozen=True):
    name: str
    layer: LayerName
    forbids: bool
    obligations: tuple[str, ...]  # a forbid with any applies only until they are met
    cedar: Object
    scope: frozenset[str] | None  # the actions and groups that it names; None is all


class Verdict(Struct, frozen=True):
    needs: frozenset[Need] = frozenset()
    unattended: str = ""  # a rule which says that no approval may carry this call


def read_rules(layer: LayerName, file: str, text: str) -> list[Rule]:
    try:
        parsed = json.loads(cedarpy.policies_to_json_str(text))
    except ValueError as error:
        raise Refused("policy.syntax", f"{file} is not valid Cedar: {error}.") from None
    if parsed["templates"]:
        raise Refused("policy.syntax", f"{file} holds a template.", "Write out each rule.")
    rules = []
    for id, cedar in parsed["staticPolicies"].items():
        notes = cedar.pop("annotations", {})
        name = notes.get("id") or f"{file}#{int(id.removeprefix('policy')) + 1}"
        listed = (notes["obligation"] or "").split(",") if "obligation" in notes else []
        obligations = tuple(each.strip() for each in listed)
        forbids = cedar["effect"] == "forbid"
        scope = _scope(cedar["action"])
        rules.append(Rule(name, layer, forbids, obligations, cedar | {"effect": "permit"}, scope))
    return rules


class Policy:
    """The rules that can apply to one action."""

    def __init__(self, bundle: Bundle, rules: list[Rule], action: str) -> None:
        tool = bundle.tools[action]
        groups = (tool.server, tool.risk)
        self._bundle, self._action, self._server = bundle, action, tool.server
        self._groups = [_uid("Action", group) for group in groups]
        names = {action, *groups}
        self.rules = [
            rule for rule in rules if rule.scope is None or not names.isdisjoint(rule.scope)
        ]
        self.governing = [
            name
            for name, layer in bundle.layers.items()
            if layer.governs is None or action in layer.governs
        ]
        # The attributes of `context` that any rule reads, such as ("args", "path").
        self.reads = {path for rule in self.rules for path in _reads(rule.cedar["conditions"])}
        self.scores = scores_read(self.rules)
        numbered = {str(n): rule.cedar for n, rule in enumerate(self.rules)}
        self._cedar = cedarpy.PolicySet.from_json_str(
            json.dumps({"staticPolicies": numbered, "templates": {}, "templateLinks": []})
        )
        self._remembered = lru_cache(maxsize=256)(self._evaluate)

    def may_read(self, *path: str) -> bool:
        return any(read[: len(path)] == path[: len(read)] for read in self.reads)

    def judge(
        self, principal: str, context: Mapping[str, Json], roles: frozenset[str] = frozenset()
    ) -> Verdict:
        """`context` holds what the rules read, so equal contexts have equal answers."""
        encoded = canonical(context) if context else b"{}"
        return (self._remembered if len(encoded) < 4096 else self._evaluate)(
            principal, roles, encoded
        )

    def _evaluate(self, principal: str, roles: frozenset[str], context: bytes) -> Verdict:
        matched = self._matching(principal, roles, context) if self.rules else []
        for rule in matched:
            if rule.forbids and not rule.obligations:
                raise Refused(
                    "policy.forbid",
                    f"The {rule.layer} policy forbids this call ({rule.name}).",
                    "No approval lifts a forbid.",
                )
        for layer in self.governing:
            if not any(rule.layer == layer and not rule.forbids for rule in matched):
                raise Refused(
                    "policy.no_permit",
                    f"The {layer} policy governs {self._action}, and permits no such call.",
                    "The operator can add a permit and run `narrows apply`.",
                )
        needs = {n for rule in matched for each in rule.obligations for n in self.needs(rule, each)}
        unattended = [rule.name for rule in matched if "unattended" in rule.obligations]
        return Verdict(frozenset(needs), min(unattended, default=""))

    def needs(self, rule: Rule, obligation: str) -> list[Need]:
        word, _, subject = (each.strip() for each in obligation.partition(":"))
        approve = Need("approve", self._action, "asks")
        match _NEEDS.get(word):
            case "role":
                return [Need("role", subject) if subject else approve]
            case "second":
                return [approve, Need("second", subject)]
            case "attest" if subject in self._bundle.verifiers:
                return [Need("attest", subject)]
            case None if obligation == "unattended":
                return []
        raise Refused(
            "policy.obligation",
            f"The rule {rule.name} has an obligation that cannot be met: {obligation!r}.",
            "Use approval[:ROLE], second_approver[:ROLE], attestation:VERIFIER or unattended.",
        )

    def _matching(self, principal: str, roles: frozenset[str], context: bytes) -> list[Rule]:
        # Cedar silently skips a forbid whose entity or ancestor is missing, so all are given.
        person = self._bundle.people.get(principal)
        held = [_uid("Role", role) for role in roles.union(person.roles if person else ())]
        who, what = _uid("User", principal), _uid("Action", self._action)
        where = _uid("Server", self._server)
        family = [(who, held), (what, self._groups), (where, [])]
        family += [(ancestor, []) for ancestor in held + self._groups]
        answer = cedarpy.is_authorized(
            {"principal": who, "action": what, "resource": where, "context": context.decode()},
            self._cedar,
            json.dumps([{"uid": uid, "attrs": {}, "parents": up} for uid, up in family]),
        ).diagnostics
        if answer.errors:  # Cedar skips a rule that errors, and that rule may be a forbid
            raise Refused(
                "policy.error",
                f"A rule could not be evaluated: {self._name_rule(answer.errors[0]):.300}.",
                "Test an attribute with `has` before reading it.",
            )
        return [self.rules[n] for n in sorted(map(int, answer.reasons))]

    def _name_rule(self, error: str) -> str:
        before, _, rest = error.partition("policy `")
        number, _, after = rest.partition("`")
        return f"{before}{self.rules[int(number)].name}{after}" if number.isdigit() else error


def scores_read(rules: list[Rule]) -> frozenset[str]:
    paths = {path[:2] for rule in rules for path in _reads(rule.cedar["conditions"])}
    return frozenset(name for name in SCORES if ("scores", name) in paths)


def _uid(kind: str, id: str) -> dict[str, str]:
    return {"type": kind, "id": id}


def _scope(written: Object) -> frozenset[str] | None:
    if written["op"] == "All":
        return None
    return frozenset(each["id"] for each in written.get("entities", [written.get("entity")]))


def _reads(node: Json) -> Iterator[tuple[str, ...]]:
    if (path := _context_path(node)) is not None:
        yield path
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _reads(child)


def _context_path(node: Json) -> tuple[str, ...] | None:
    match node:
        case {"Var": "context"}:
            return ()
        case {".": {"left": left, "attr": str(name)}} | {"has": {"left": left, "attr": str(name)}}:
            return None if (path := _context_path(left)) is None else (*path, name)
    return None
