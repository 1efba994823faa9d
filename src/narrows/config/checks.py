"""What only shows in the whole bundle: trust that a task could forge, and rules that do nothing."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

import jsonschema_rs

from narrows.config.keys import Key, nearest
from narrows.config.load import Loaded
from narrows.config.policies import policy_doubts
from narrows.config.servers import overlap
from narrows.config.tools import require_readonly
from narrows.contract.bundle import Bundle
from narrows.contract.constraint import admits
from narrows.contract.grant import Grant, Permit, Rules
from narrows.contract.kinds import Place, read
from narrows.contract.manifest import Errand, Tool
from narrows.resource.routes import route

_WRITING = ("POST", "PUT", "PATCH", "DELETE")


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
        if records.url and (writer := next(_senders(loaded, bundle, name), "")):
            fault = f"can be written by {writer}, so a task could vouch for its own targets"
            fix = "Grant no such write. If that tool changes no record, state its `writes = []`."
            raise (loaded.key / "records" / name / "url").wrong(fault, fix)


def require_effective(loaded: Loaded, bundle: Bundle) -> None:
    """A check that would never be made, or a tool that would hide another, is no mere doubt."""
    labels = _labels(bundle)
    for name, verifier in bundle.verifiers.items():
        for label in sorted(verifier.required_for - labels):
            key = loaded.key / "verifiers" / name / "required_for"
            raise key.wrong(f"names `{label}`, which no argument has", nearest(label, labels))
    shown = Counter(tool.listed or tool.name for tool in bundle.tools.values())
    for tool in bundle.tools.values():
        if shown[tool.listed] > 1 and tool.server in loaded.tools:
            key = loaded.tools[tool.server][tool.name].key / "listed"
            raise key.wrong("is the name of another tool", "Choose one of its own.")


def doubts(loaded: Loaded, bundle: Bundle) -> list[str]:
    found = [*policy_doubts(loaded, bundle), *_people_doubts(loaded, bundle)]
    found += _schema_doubts(loaded, bundle)
    for name, grant in bundle.grants.items():
        found += _grant_doubts(loaded.key / "grants" / name, bundle, grant)
    return list(dict.fromkeys(found))


def _labels(bundle: Bundle) -> set[str]:
    return {tool.label(name) for tool in bundle.tools.values() for name in tool.arguments}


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
    others = [each.write for name, each in bundle.servers.items() if name != tool.server]
    for path in chain(*others, *(each.write for each in bundle.sandboxes.values())):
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


def _senders(loaded: Loaded, bundle: Bundle, records: str) -> Iterator[str]:
    """Granted routes at or under the records' address, and writes there with a credential added."""
    table = re.split(r"\?|/[^/]*\{key}", bundle.records[records].url)[0].rstrip("/")
    try:
        urls = [read("url", each, Place()) for each in (table, f"{table}/key")]
    except ValueError:
        key = loaded.key / "records" / records / "url"
        raise key.wrong("lets a key pick the host", "Put `{key}` in the path or query.") from None
    credited = {
        action
        for each in bundle.network.credentials
        for action, holders in (("network.request", each.grants), ("network.server", each.servers))
        if holders and any(admits(each.url, url) for url in urls)
    }
    for tool, permit in _permits(bundle):
        action, server = f"{tool.server}.{tool.name}", bundle.servers[tool.server]
        if action in credited:
            methods, reached = permit.targets.get("method", ()), permit.targets.get("url", ())
            if any(admits(methods, read("id", each, Place())) for each in _WRITING) and any(
                admits(reached, url) for url in urls
            ):
                yield action
        elif server.protocol == "http" and tool.route and not tool.readonly:
            way, writes = route(tool.route), loaded.tools[tool.server][tool.name].table.writes
            steps = read("url", server.url.rstrip("/") + way.path, Place()).parts
            wanted = urls[1].parts[:-1]
            under = len(steps) >= len(wanted) and all(
                step == want or "{" in step for step, want in zip(steps, wanted, strict=False)
            )
            if under and way.method in _WRITING and (writes is None or records in writes):
                yield action


def _grant_doubts(key: Key, bundle: Bundle, grant: Grant) -> Iterator[str]:
    if "narrows.extract" in grant.permits and not bundle.model.extract:
        fix = 'Set `extract = "MODEL-NAME"` under [model].'
        yield key.warning("names narrows.extract, which has no model to ask", fix)
    yield from _bare_folders(key / "ask", grant.ask)
    yield from _bare_folders(key / "deny", grant.deny)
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


def _bare_folders(key: Key, rules: Rules) -> Iterator[str]:
    limits = [limit for each in rules.values() for rule in each for limit in rule.values()]
    for option in dict.fromkeys(chain(*limits)):
        if (pattern := option.pattern) and pattern.kind == "path" and pattern.exact:
            path = Path(*map(str, pattern.head))
            if path.is_absolute() and path.is_dir():
                fault = f"names the folder {path}, but nothing in it"
                yield key.warning(fault, "End the pattern in `/**`.")


def _schema_doubts(loaded: Loaded, bundle: Bundle) -> Iterator[str]:
    for tool in bundle.tools.values():
        try:
            jsonschema_rs.validator_for(tool.definition.get("inputSchema", True), offline=True)
        except (ValueError, jsonschema_rs.ReferencingError):
            fault = f"has no valid schema for {tool.name}, so every call to it is refused"
            yield (loaded.key / "servers" / tool.server).warning(fault, "Mend it in the server.")


def _people_doubts(loaded: Loaded, bundle: Bundle) -> Iterator[str]:
    labels = _labels(bundle)
    for name, person in bundle.people.items():
        for label in sorted(person.endorses - labels):
            key = loaded.key / "people" / name / "endorses"
            yield key.warning(f"names `{label}`, which no argument has", nearest(label, labels))
    for name, each in bundle.classes.items():
        if each.owner not in bundle.people:
            fault = f"is `{each.owner}`, who is not under [people], so nobody can declassify it"
            key = loaded.key / "classes" / name / "owner"
            yield key.warning(fault, nearest(each.owner, bundle.people))
