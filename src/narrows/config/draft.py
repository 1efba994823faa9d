"""A first manifest for a server that narrows does not know, for its operator to review.

Only the names and types of arguments are read. Annotations and descriptions are the server's own
word, so they lower no risk and never reach the file.
"""

import re
from collections.abc import Mapping
from typing import Any

import tomlkit

HEAD = """\
# Drafted by `narrows init` from the server's schemas. Review it, then run `narrows apply`.
#
# Every tool is R2, the highest risk. One that only reads can be R1, with `readonly = true`.
# An argument is a target (id, path, url, email) unless it is "content": free text that decides
# neither where data goes nor what changes. A target passes only if the grant names it.
"""
_CONTENT = ("body", "comment", "content", "description", "message", "subject", "text", "title")
_FORMATS = {"uri": "url", "url": "url", "email": "email"}


def draft(definitions: Mapping[str, Any], *, has_folders: bool) -> str:
    """Without folders, a server's `path` is one on some other machine, and must stay as it is."""
    tools = tomlkit.table(is_super_table=True)
    for name, definition in definitions.items():
        arguments = tomlkit.inline_table()
        for argument, schema in _part(_part(definition, "inputSchema"), "properties").items():
            if "." not in argument:  # a dot would name a field; left out, it is a target
                arguments[argument] = _kind(argument, schema, has_folders)
        tools[name] = {"risk": "R2", "args": arguments}
        if has_folders:
            returns = tomlkit.inline_table()
            returns["class"] = "project"
            tools[name]["returns"] = returns
    return f"{HEAD}\n{tomlkit.dumps({'tools': tools})}"


def _kind(name: str, schema: Any, has_folders: bool) -> str:
    if not isinstance(schema, dict):
        return "id"
    schema = _part(schema, "items") or schema
    if schema.get("type") != "string":
        return "id"
    last = ["", *re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)][-1].lower().removesuffix("s")
    if kind := _FORMATS.get(str(schema.get("format"))):
        return kind
    if last == "url":
        return "url"
    if has_folders and last in ("path", "file", "filename", "dir", "directory", "folder"):
        return "path"
    return "content" if name in _CONTENT and "enum" not in schema else "id"


def _part(schema: Any, key: str) -> dict[str, Any]:
    part = schema.get(key) if isinstance(schema, dict) else None
    return part if isinstance(part, dict) else {}
