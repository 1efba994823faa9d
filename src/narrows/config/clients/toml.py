"""Codex's TOML, edited line by line: deleting a table with tomlkit drops the comments under it."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

import tomlkit


def read(text: str) -> Any:
    return tomllib.loads(text.removeprefix("\ufeff"))


def add(text: str, at: Sequence[str], name: str, value: object) -> str:
    nested = {name: value}
    for step in reversed(at):
        nested = {step: nested}
    table = ("\n" if text.endswith("\n") else "\n\n") + tomlkit.dumps(nested)
    return text + (table.replace("\n", "\r\n") if "\r\n" in text else table)


def remove(text: str, at: Sequence[str], name: str) -> str:
    """Without the table `name`, but with the comments that stood in it."""
    body, path = text.removeprefix("\ufeff"), [*at, name]
    kept, table = [text.removesuffix(body)], list[str]()
    for statement, parsed in _statements(body):
        keys = _keys(parsed)
        if statement.lstrip().startswith("["):
            table, keys = keys, []
        if not parsed or [*table, *keys][: len(path)] != path:
            kept.append(statement)
            continue
        for mark in re.finditer("#", statement):
            if _parsed(statement[: mark.start()]):
                kept.append(statement[mark.start() :])
                break
    return "".join(kept)


def _statements(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each header, assignment, comment or empty line, and what it means by itself."""
    statement = ""
    for line in re.findall(r".*\n|.+", text):
        statement += line
        if (parsed := _parsed(statement)) is not None:
            yield statement, parsed
            statement = ""


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return None


def _keys(parsed: object) -> list[str]:
    if not (isinstance(parsed, dict) and len(parsed) == 1):
        return []
    [(key, value)] = parsed.items()
    return [key, *_keys(value)]
