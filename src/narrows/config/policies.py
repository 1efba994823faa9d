"""Cedar rules that can never match, and obligations that nobody can meet."""

from collections import defaultdict
from collections.abc import Iterator

from narrows.config.keys import nearest
from narrows.config.load import Loaded
from narrows.contract.assurance import SCORES
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import Json
from narrows.contract.policy import Policy, Rule, read_rules
from narrows.contract.refusal import Refused

_CONTEXT = ("agent", "grant", "tier", "depth", "classes", "args", "scores")

Doubts = Iterator[tuple[str, str]]  # a fault, and its fix


def policy_doubts(loaded: Loaded, bundle: Bundle) -> Iterator[str]:
    """Raises if a file is not Cedar at all."""
    if not bundle.layers:
        return
    key, provider = loaded.key / "policies", bundle.identity.provider
    open_kinds = {"User", "Role"} if provider and provider.roles_claim else {"User"}
    rules = [
        rule
        for layer, each in bundle.layers.items()
        for file, text in each.files.items()
        for rule in read_rules(layer, file, text)
    ]
    policies = {action: Policy(bundle, rules, action) for action in bundle.tools}
    scopes: dict[int, list[str]] = defaultdict(list)
    for action, policy in policies.items():
        for rule in policy.rules:
            scopes[id(rule)].append(action)

    known = {
        "Action": {*bundle.tools, *bundle.servers, "R0", "R1", "R2"},
        "Server": set(bundle.servers),
        "Role": {role for person in bundle.people.values() for role in person.roles},
    }
    for rule in rules:
        doubts = [*_strangers(rule, known, open_kinds)]
        if scope := scopes[id(rule)]:
            doubts += _unknown_reads(bundle, rule, scope)
            doubts += _unmeetable(bundle, rule, policies[scope[0]], known["Role"])
        for fault, fix in doubts:
            yield (key / rule.layer).warning(f"has the rule {rule.name}, {fault}", fix)

    granted = sorted({action for grant in bundle.grants.values() for action in grant.permits})
    for layer in bundle.layers:
        shut = [
            action
            for action in granted
            if layer in policies[action].governing
            and not any(r.layer == layer and not r.forbids for r in policies[action].rules)
        ]
        if shut:
            fault = f"permits no call to {', '.join(shut):.300}, so each is denied"
            yield (key / layer).warning(fault, "Add a permit, or narrow the layer's `governs`.")


def _nodes(node: Json) -> Iterator[Json]:
    yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _nodes(child)


def _strangers(rule: Rule, known: dict[str, set[str]], open_kinds: set[str]) -> Doubts:
    for node in _nodes(rule.cedar):
        match node:
            case {"type": str(kind), "id": str(name)} if kind not in open_kinds:
                if name not in known.get(kind, ()):
                    fix = nearest(name, known[kind]) if kind in known else nearest(kind, known)
                    yield f'which can never match {kind}::"{name}", as there is none', fix


def _unknown_reads(bundle: Bundle, rule: Rule, scope: list[str]) -> Doubts:
    for node in _nodes(rule.cedar["conditions"]):
        match node:
            case {"left": {"Var": "context"}, "attr": str(name)} if name not in _CONTEXT:
                yield f"which reads context.{name}, and there is none", nearest(name, _CONTEXT)
            case {"left": {".": {"left": {"Var": "context"}, "attr": "scores"}}, "attr": str(name)}:
                if name not in SCORES:
                    yield (
                        f"which reads the score `{name}`, and there is none",
                        nearest(name, SCORES),
                    )
            case {"left": {".": {"left": {"Var": "context"}, "attr": "args"}}, "attr": str(name)}:
                taken = {each for action in scope for each in bundle.tools[action].arguments}
                if name not in taken:
                    yield f"which reads `{name}`, an argument of no such tool", nearest(name, taken)


def _unmeetable(bundle: Bundle, rule: Rule, policy: Policy, roles: set[str]) -> Doubts:
    for obligation in rule.obligations:
        try:
            needs = policy.needs(rule, obligation)
        except Refused as refusal:
            yield f"whose obligation `{obligation}` cannot be met", refusal.remedy
            continue
        for need in needs:
            if need.kind in ("role", "second") and need.subject not in ("", *roles):
                yield f"which needs the role `{need.subject}`", "Give it to someone under [people]."
            if need.kind == "second" and len(bundle.people) < 2:
                yield "which needs a second person", "Name two under [people]."
