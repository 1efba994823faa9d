"""What a server that a client knew gets in narrows.toml: a manifest, folders, secrets and rules."""

import hashlib
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from narrows.config.clients.entries import Found, is_setting, left

DRAFTS = "narrows-manifests"
_OFFICIAL = re.compile(
    r"(?:(?:.*/)?@modelcontextprotocol/server-|(?:.*/bin/)?mcp[-_]server[-_])"
    r"(filesystem|git|fetch|memory|time)(?:/dist/index\.js|(?:@|==)[\w.]+)?"
)
# `**` matches no name that starts with a dot. These are the ones that ordinary work edits.
_DOTTED = (".gitignore", ".github/**")


@dataclass
class Adoption:
    name: str
    found: Found
    official: str = ""  # the shipped manifest
    table: dict[str, Any] = field(default_factory=dict)
    secrets: dict[str, str] = field(default_factory=dict)
    rules: dict[str, dict[str, Any]] = field(default_factory=dict)  # by "allow", "ask" or "deny"
    notes: list[str] = field(default_factory=list)
    follows_client: bool = False  # it works on whichever folder its client is in
    memory: Path | None = None  # a file that narrows chose, and has to make room for


def adopt(name: str, found: Found, folder: Path) -> Adoption:
    official = next(filter(None, map(_OFFICIAL.fullmatch, found.command[:5])), None)
    adoption = Adoption(name, found, official[1] if official else "")
    table, every = adoption.table, f"{name}.*"
    table |= {"command": list(found.command)} if found.command else {"url": found.url}
    table["manifest"] = adoption.official or f"{DRAFTS}/{name}.toml"
    env, words = dict(found.env), found.command[1:]
    if official:
        words = found.command[found.command.index(official[0]) + 1 :]
    folders = _folders(words, folder)

    match adoption.official:
        case "filesystem" | "git":
            adoption.follows_client = not any(os.path.isabs(w) or w[:1] == "~" for w in words)
            table["write"] = folders = folders or ["."]
            paths = [pattern for each in folders for pattern in inside(each)]
            adoption.rules = {"allow": {every: {"path": paths}}}
            if adoption.official == "git":
                adoption.rules["allow"][every]["id"] = ["*"]
                adoption.rules["deny"] = {every: {"id": ["-*"]}}
        case "fetch":
            adoption.rules = {"allow": {f"{name}.fetch": {}}}
            # If it finds node, it runs `npm install` in its read-only code for each HTML page.
            env["PATH"] = "/nonexistent"
            adoption.notes.append("Each URL needs approval, until the grant names it.")
        case "memory":
            file = Path(env.get("MEMORY_FILE_PATH", ""))
            if "MEMORY_FILE_PATH" not in env:  # it would lie in the server's read-only code
                adoption.memory = file = _memory_file(name, folder)
            elif not file.is_absolute():
                raise left("Its MEMORY_FILE_PATH lies in its own code.", "Make it absolute.")
            env["MEMORY_FILE_PATH"], table["write"] = str(file), [_short(file.parent, folder)]
            adoption.rules = {"allow": {every: {}}}
        case "time":
            adoption.rules = {"allow": {every: {}}}
        case _:
            adoption.notes.append(f"Every call needs approval. Review {table['manifest']}.")
            if found.command:
                _confine_unknown(adoption, folders, folder)

    for key, values in (("env", env), ("headers", found.headers)):
        if values:
            table[key] = {each: _keep(adoption, key, each, values[each]) for each in values}
    return adoption


def ask_for_each(adoption: Adoption, tools: Iterable[str], capabilities: Collection[str]) -> None:
    """A line for each, so that it can be moved to `allow`."""
    methods = [m for m in ("resources/read", "prompts/get") if m.split("/")[0] in capabilities]
    adoption.rules["ask"] = {f"{adoption.name}.{tool}": {} for tool in (*tools, *methods)}
    if "resources" in capabilities:  # clients list them as they start, with nobody watching
        adoption.rules["allow"] = {f"{adoption.name}.resources/list": {}}


def inside(folder: str) -> list[str]:
    return [f"{folder}/{pattern}" for pattern in ("**", *_DOTTED)]


def _confine_unknown(adoption: Adoption, folders: list[str], folder: Path) -> None:
    """It gets the folders and the hosts that its own settings name."""
    found, table = adoption.found, adoption.table
    places = [value for key, value in found.env.items() if is_setting(key, value) and key != "PATH"]
    if folders := list(dict.fromkeys(folders + _folders([p for p in places if "/" in p], folder))):
        table["write"] = folders
    words = " ".join([*found.command[1:], *places])
    if origins := re.findall(r"https?://[\w.-]+(?::\d+)?", words):
        table["network"] = list(dict.fromkeys(origins))
    elif not folders and not all(is_setting(*pair) for pair in found.env.items()):
        table["network"] = ["*"]  # a credential is for some service, and it has no files to leak
        adoption.notes.append("It may reach any public host. Narrow its `network`.")
    else:
        adoption.notes.append("It has no network. If it needs one, give it `network = [HOST]`.")
    if not folders:
        adoption.notes.append("It sees no files. If it needs some, give it `read` or `write`.")


def _keep(adoption: Adoption, part: str, name: str, value: str) -> str | dict[str, str]:
    if not value or (part == "env" and is_setting(name, value)):
        return value
    secret = re.sub(r"[^a-z0-9]+", "-", f"{adoption.name}-{name}".lower())
    while secret in adoption.secrets:
        secret += "-2"
    if part == "headers" and value.startswith("Bearer "):
        adoption.secrets[secret] = value.removeprefix("Bearer ")
        return {"secret": secret, "prefix": "Bearer "}
    adoption.secrets[secret] = value
    return {"secret": secret}


def _folders(words: tuple[str, ...] | list[str], folder: Path) -> list[str]:
    named = (re.sub(r"^--[\w-]+=", "", word) for word in words)
    paths = (folder / os.path.expanduser(word) for word in named if word)
    return list(dict.fromkeys(_short(path, folder) for path in paths if os.path.isdir(path)))


def _short(path: Path, folder: Path) -> str:
    path = path.resolve()
    for base, mark in ((folder, "."), (Path.home().resolve(), "~")):
        if path.is_relative_to(base):
            return "/".join([mark, *path.relative_to(base).parts])
    return str(path)


def _memory_file(name: str, folder: Path) -> Path:
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    mark = hashlib.sha256(os.fsencode(folder / name)).hexdigest()[:12]
    return data / "narrows-memory" / mark / "memory.jsonl"
