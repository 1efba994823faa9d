"""Rules that never match, and a config that is not the one in force. It blocks."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from narrows.app.doctor.report import Finding, Item
from narrows.config.checks import doubts
from narrows.config.compile import compile_bundle
from narrows.config.keys import Key
from narrows.config.load import Loaded, load
from narrows.config.schema import Config
from narrows.contract.canonical import Object
from narrows.contract.refusal import Refused
from narrows.contract.trusted import TrustedBundle
from narrows.screening.pins import of_file


def check(bundle: TrustedBundle) -> Iterator[Item | Finding]:
    for layer, stated in bundle.layers.items():
        count = sum(rule.layer == layer for rule in bundle.rules)
        yield Item("policy", layer, f"rules: {count}, files: {len(stated.files)}")
    for name, sha256 in bundle.inputs.items():
        with suppress(OSError):  # a fleet's broker need not have the files
            if of_file(Path(name)) != sha256:
                text = "It has changed since it was applied, so it is not what is enforced."
                yield Finding("medium", "config.unapplied", name, text, "Run `narrows apply`.")
    for warning in _warnings(bundle):
        fault, _, fix = warning.partition(". ")
        text = "It does not do what it seems to."
        yield Finding("medium", "rule.ineffective", fault, text, fix or "Mend it or remove it.")
    yield from _unreachable(bundle)


def _warnings(bundle: TrustedBundle) -> list[str]:
    """Those of `apply`. An `allow` that names nothing leaves no trace but in the file."""
    offered: dict[str, dict[str, Object]] = {}
    for tool in bundle.tools.values():
        if tool.definition and bundle.servers[tool.server].protocol in ("mcp", "a2a"):
            offered.setdefault(tool.server, {})[tool.name] = tool.definition
    for name in bundle.inputs:
        if name.endswith(".toml") and os.path.dirname(name) == bundle.folder:
            with suppress(Refused):  # it may be a manifest
                if (loaded := load(name)).inputs == bundle.inputs:
                    compile_bundle(loaded, structs.replace(bundle, layers={}), offered)
                    return loaded.warnings
    return doubts(Loaded(Config(), Key("narrows.toml"), bundle.folder), bundle)


def _unreachable(bundle: TrustedBundle) -> Iterator[Finding]:
    granted = {action for grant in bundle.grants.values() for action in grant.permits}
    granted |= {errand.action for errand in bundle.lookups.values()}
    groups = {group for a in granted for group in (a, bundle.tools[a].server, bundle.tools[a].risk)}
    for rule in bundle.rules:
        if (
            rule.scope
            and not rule.scope & groups
            and rule.scope <= {*bundle.tools, *bundle.servers}
        ):
            text = "No grant names an action that it is about."
            fix = "Remove it, unless it is there for later grants."
            yield Finding("low", "rule.unreachable", f"the rule {rule.name}", text, fix)
    for name, grant in bundle.grants.items():
        for action, permits in grant.permits.items():
            if {} in grant.deny.get(action, ()) and any(p.targets or p.limits for p in permits):
                text = "The grant allows some calls to it, and denies them all."
                yield Finding(
                    "low", "rule.unreachable", f"{name}: {action}", text, "Remove one rule."
                )
