"""What only shows in the whole bundle: trust that a task could forge, and rules that do nothing."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from narrows.config.keys import Key, nearest
from narrows.config.load import Loaded
from narrows.config.servers import overlap
from narrows.config.tools import require_readonly
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import select
from narrows.contract.constraint import admits
from narrows.contract.grant import Grant, Permit
from narrows.contract.kinds import Place, read
from narrows.contract.manifest import Errand, Tool
from narrows.contract.policy import Policy, Rule, read_rules
from narrows.contract.refusal import Refused


def require_sound(loaded: Loaded, bundle: Bundle, lookups: Mapping[str, Key]) -> None:
    """I3: records and lookups that a task or an outsider can write would endorse anything."""
    limiting = [limit for each in bundle.classes.values() for limit in each.targets.values()]
    limiting += [limit for _, permit in _permits(bundle) for limit in permit.targets.values()]
    endorsing = {source for limit in limiting for option in limit for source in option.sources}
    for name, call in bundle.lookups.items():
        require_readonly(bundle.tools[call.action], lookups[name])
        if f"lookup:{name}" in endorsing:
            _require_trusted(loaded, bundle, call, lookups[name])
    for name, records in bundle.records.items():
        if records.file and (writer := _writer(bundle, Path(loaded.path(records.file)))):
            fault = f"can be written by {writer}, so a task could vouch for its own targets"
            fix = "Move the file out of every folder that a task can write."
            raise (loaded.key / "records" / name / "file").wrong(fault, fix)


def doubts(loaded: Loaded, bundle: Bundle) -> list[str]:
    found = [*_policy_doubts(loaded, bundle), *_people_doubts(loaded, bundle)]
    for name, grant in bundle.grants.items():
        found += _grant_doubts(loaded.key / "grants" / name, bundle, grant)
    return list(dict.fromkeys(found))


def _permits(bundle: Bundle) -> Iterator[tuple[Tool, Permit]]:
    for grant in bundle.grants.values():
        for action, permits in grant.permits.items():
            yield from ((bundle.tools[action], permit) for permit in permits)


def _require_trusted(loaded: Loaded, bundle: Bundle, call: Errand, key: Key) -> None:
    tool = bundle.tools[call.action]
    described = loaded.tools.get(tool.server, {})
    trusted = described[tool.name].table.returns.trusted if tool.name in described else None
    if call.field not in (trusted or ()):
        fix = f'If they cannot, add `returns.trusted = ["{call.field}"]` to that tool\'s manifest.'
        raise key.wrong(f"relies on a field of {call.action} that outsiders may write", fix)
    for other, _ in _permits(bundle):
        if other.server == tool.server and not other.readonly and other.definition:
            writes = described[other.name].table.writes if other.name in described else None
            if writes is None or {tool.name, f"{tool.name}.{call.field}"} & set(writes):
                fault = f"relies on what the granted tool {other.server}.{other.name} may write"
                fix = "If it cannot, list in its manifest what it does change: `writes = [...]`."
                raise key.wrong(fault, fix)
    server = bundle.servers[tool.server]
    others = [each for name, each in bundle.servers.items() if name != tool.server]
    for path in (p for each in (*others, *bundle.sandboxes.values()) for p in each.write):  # type: ignore[attr-defined]
        if any(overlap(path, mount) for mount in server.read + server.write):
            fault = f"relies on {tool.server}, which reads {path}, where a task can write"
            raise key.wrong(fault, "Keep that server's files in a folder of their own.")


def _writer(bundle: Bundle, file: Path) -> str:
    """A granted tool that could change the file. A confined one is held to its mounts."""
    paths = [read("path", str(each), Place("/")) for each in (file, *file.parents)]
    for tool, permit in _permits(bundle):
        server = bundle.servers[tool.server]
        free = server.protocol == "kernel" or (server.command and server.sandbox == "none")
        if tool.readonly or not (free or any(map(file.is_relative_to, server.write))):
            continue
        for name, limit in permit.targets.items():
            reached = paths if tool.arguments[name].tree else paths[:1]
            if tool.arguments[name].kind == "path" and any(admits(limit, p) for p in reached):
                return f"{tool.server}.{tool.name}"
    return ""


def _grant_doubts(key: Key, bundle: Bundle, grant: Grant) -> Iterator[str]:
    if "narrows.extract" in grant.permits and not bundle.model.extract:
        fix = 'Set `extract = "MODEL-NAME"` under [model].'
        yield key.warning("names narrows.extract, which has no model to ask", fix)
    for action, permits in grant.permits.items():
        server = bundle.servers[bundle.tools[action].server]
        least = bundle.tiers.get(bundle.tools[action].risk, "none")
        if server.command and least not in ("none", server.sandbox) and server.sandbox != "gvisor":
            fix = f'Set `sandbox = "{least}"` for it, or lower [tiers].'
            yield key.warning(f"names tools of {bundle.tools[action].server} that cannot run", fix)
        asks = action in grant.ask or any(permit.asks for permit in permits)
        if asks and not any(each.sole or action in each.may for each in bundle.people.values()):
            fix = "Add it to the `may` of someone under [people]."
            yield key.warning(f"asks before {action}, which nobody may approve", fix)


def _people_doubts(loaded: Loaded, bundle: Bundle) -> Iterator[str]:
    labels = {tool.label(name) for tool in bundle.tools.values() for name in tool.arguments}
    for name, person in bundle.people.items():
        for label in sorted(person.endorses - labels):
            key = loaded.key / "people" / name / "endorses"
            yield key.warning(f"names `{label}`, which no argument has", nearest(label, labels))
    for name, verifier in bundle.verifiers.items():
        for label in sorted(verifier.required_for - labels):  # its check would never be made
            key = loaded.key / "verifiers" / name / "required_for"
            raise key.wrong(f"names `{label}`, which no argument has", nearest(label, labels))
    for name, each in bundle.classes.items():
        if each.owner not in bundle.people:
            fault = f"is `{each.owner}`, who is not under [people], so nobody can declassify it"
            key = loaded.key / "classes" / name / "owner"
            yield key.warning(fault, nearest(each.owner, bundle.people))


def _policy_doubts(loaded: Loaded, bundle: Bundle) -> Iterator[str]:
    key = loaded.key / "policies"
    rules = [
        rule
        for layer, each in bundle.layers.items()
        for file, text in each.files.items()
        for rule in read_rules(layer, file, text)
    ]
    if not bundle.layers:
        return
    policies = {action: Policy(bundle, rules, action) for action in bundle.tools}
    for rule in rules:
        scope = [policy for policy in policies.values() if any(r is rule for r in policy.rules)]
        for fault, fix in _rule_doubts(bundle, rule, scope):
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


def _rule_doubts(bundle: Bundle, rule: Rule, scope: list[Policy]) -> Iterator[tuple[str, str]]:
    roles = {role for person in bundle.people.values() for role in person.roles}
    known = {
        "Action": {*bundle.tools, *bundle.servers, "R0", "R1", "R2"},
        "Server": set(bundle.servers),
        "Role": roles,
    }
    for field in ("*.entity", "*.entities"):
        for entity in select(rule.cedar, field):
            kind, id = entity["type"], entity["id"]
            if kind != "User" and id not in known.get(kind, ()):
                fix = nearest(id, known[kind]) if kind in known else nearest(kind, [*known, "User"])
                yield f'which can never match {kind}::"{id}": there is none', fix
    for obligation in rule.obligations if scope else ():
        try:
            needs = scope[0].needs(rule, obligation)
        except Refused as refusal:
            yield f"whose obligation `{obligation}` cannot be met", refusal.remedy
            continue
        for need in needs:
            if need.kind in ("role", "second") and need.subject not in ("", *roles):
                yield f"which needs the role `{need.subject}`", "Give someone that role."
            if need.kind == "second" and len(bundle.people) < 2:
                yield "which needs a second person", "Name two under [people]."
