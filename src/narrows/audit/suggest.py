"""Turns refusals into the lines of narrows.toml that would have let them through."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import tomlkit

from narrows.audit.record import Record
from narrows.contract.bundle import Bundle
from narrows.contract.canonical import Object
from narrows.contract.needs import Need


@dataclass
class Suggestion:
    table: str
    key: str
    values: Object
    refusals: list[str] = field(default_factory=list)  # their ids

    def line(self) -> str:
        table = tomlkit.inline_table()
        table.update(self.values)
        return f"{tomlkit.key(self.key).as_string()} = {table.as_string()}"


def suggest(bundle: Bundle, refusals: Iterable[Record]) -> list[Suggestion]:
    """Each names just the values that were refused. Nothing is suggested against a rule."""
    found: dict[tuple[str, str], Suggestion] = {}

    def at(table: str, key: str, record: Record) -> Object:
        suggestion = found.setdefault((table, key), Suggestion(table, key, {}))
        if record.id not in suggestion.refusals:
            suggestion.refusals.append(record.id)
        return suggestion.values

    for record in refusals:
        tool, grant = bundle.tools.get(record.action), record.detail.get("grant")
        if tool is None or grant is None:
            continue
        if record.code == "grant.action" or any(_outside(need, record) for need in record.needs):
            values = at(f"grants.{_key(grant)}.allow", record.action, record)
            for argument, kind, text in record.targets:
                if argument in tool.arguments:
                    _add(values, argument, _option(kind, text, bundle.folder))
        for need in record.needs:
            if need.kind == "declassify":
                kind, _, name = need.value.partition(":")
                values = at(f"classes.{_key(need.subject)}", "may_reach", record)
                if need.value == "server:model":
                    values["model"] = True
                elif kind == "url":
                    _add(values, kind, f"{name}/**" if "*" not in name else {"exactly": name})
                else:
                    _add(values, "servers" if kind == "server" else kind, _option(kind, name, ""))
    return sorted(found.values(), key=lambda suggestion: (suggestion.table, suggestion.key))


def _outside(need: Need, record: Record) -> bool:
    amounts = {argument for argument, kind, _ in record.targets if kind == "money"}
    return need.kind == "endorse" or (need.kind == "approve" and need.value in amounts)


def _option(kind: str, text: str, folder: str) -> str | Object:
    """The model chose this text, so a `*` in it must not become a wildcard."""
    if kind == "money":
        return {"max": text}
    if kind == "path" and folder and f"{text}/".startswith(f"{folder}/"):
        text = "." + text.removeprefix(folder)
    return {"exactly": text} if "*" in text else text


def _add(values: Object, name: str, option: str | Object) -> None:
    if option not in values.setdefault(name, []):
        values[name].append(option)


def _key(name: str) -> str:
    return tomlkit.key(name).as_string()
