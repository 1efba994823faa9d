"""What a server that a client knew gets in narrows.toml: a manifest, folders, secrets and rules."""

import hashlib
import os
import re
import shutil
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

from narrows.config.clients.entries import Found, is_setting, left
from narrows.config.load import SHIPPED

DRAFTS = "narrows-manifests"
_NPM = "filesystem memory postgres sequential-thinking"
_MANIFESTS = {  # by package, or by the program that it installs
    **{f"@modelcontextprotocol/server-{name}": name for name in _NPM.split()},
    **{f"mcp-server-{name}": name for name in "filesystem memory git fetch time sqlite".split()},  # noqa: SIM905
    "@playwright/mcp": "playwright",
    "markitdown-mcp": "markitdown",
    "mcp-server-motherduck": "duckdb",
}
_PACKAGE = re.compile(
    r"(?:(?:.*/)?(@[\w-]+/[\w-]+)|(?:.*/bin/)?([\w-]+))(?:/dist/index\.js|(?:@|==)[\w.]+)?"
)
_GITHUB = re.compile(r"https://api\.githubcopilot\.com/mcp(/[\w/]*)?")
_BROWSERS = ("chromium", "chromium-browser")
_BEFORE_NO_PROGRAM = ("--with", "--directory", "--project")
_DATABASE_FILES = (".db", ".sqlite", ".sqlite3", ".duckdb")
_DATABASE_PORTS = {
    "postgres": 5432,
    "postgresql": 5432,
    "mysql": 3306,
    "redis": 6379,
    "mongodb": 27017,
}
_DATABASE_URL = re.compile(
    rf"\b({'|'.join(_DATABASE_PORTS)})://(?:[^/\s]*@)?([\w.-]+)(?::(\d+))?(?![^/?\s])"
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
    official, words = _recognised(found)
    adoption = Adoption(name, found, official)
    table, every = adoption.table, f"{name}.*"
    table |= {"command": list(found.command)} if found.command else {"url": found.url}
    table["manifest"] = adoption.official or f"{DRAFTS}/{name}.toml"
    env, folders = dict(found.env), _folders(words, folder)

    match adoption.official:
        case "filesystem" | "git":
            adoption.follows_client = not any(os.path.isabs(w) or w[:1] == "~" for w in words)
            table["write"] = folders = folders or ["."]
            paths = [pattern for each in folders for pattern in inside(each)]
            adoption.rules = {"allow": {every: {"path": paths}}}
            if adoption.official == "git":
                adoption.rules["allow"][every]["id"] = ["*"]
        case "fetch":
            adoption.rules = {"allow": {f"{name}.fetch": {}}}
            adoption.notes.append("Each URL needs approval, until the grant names it.")
        case "memory":
            file = Path(env.get("MEMORY_FILE_PATH", ""))
            if "MEMORY_FILE_PATH" not in env:  # it would lie in the server's read-only code
                adoption.memory = file = _memory_file(name, folder)
            elif not file.is_absolute():
                raise left("Its MEMORY_FILE_PATH lies in its own code.", "Make it absolute.")
            env["MEMORY_FILE_PATH"], table["write"] = str(file), [_short(file.parent, folder)]
            adoption.rules = {"allow": {every: {}}}
        case "time" | "sequential-thinking":
            adoption.rules = {"allow": {every: {}}}
        case "markitdown":
            adoption.follows_client, table["read"] = True, ["."]
            adoption.rules = {"allow": {every: {"path": inside(".")}}}
        case "playwright":
            # Its own browsers lie in the home folder, which it does not see.
            if browser := next(filter(None, map(shutil.which, _BROWSERS)), None):
                env.setdefault("PLAYWRIGHT_MCP_EXECUTABLE_PATH", browser)
            adoption.notes.append(
                "A page loads from its own origin only. Name others in `network`."
            )
        case _:
            if not official:
                adoption.notes.append(f"Every call needs approval. Review {table['manifest']}.")
            if found.command:
                _confine(adoption, folders, folder)

    for key, values in (("env", env), ("headers", found.headers)):
        if values:
            table[key] = {each: _keep(adoption, key, each, values[each]) for each in values}
    return adoption


def rule_for_each(adoption: Adoption, tools: Iterable[str], capabilities: Collection[str]) -> None:
    """A line for each, so that it can be moved. Only a shipped manifest keeps one from asking."""
    stated = {}
    if adoption.official:
        stated = tomllib.loads((SHIPPED / f"{adoption.official}.toml").read_text("utf-8"))["tools"]
    methods = [m for m in ("resources/read", "prompts/get") if m.split("/")[0] in capabilities]
    for tool in (*tools, *methods):
        verdict = "ask" if stated.get(tool, {}).get("risk", "R2") == "R2" else "allow"
        adoption.rules.setdefault(verdict, {})[f"{adoption.name}.{tool}"] = {}
    if "resources" in capabilities:  # clients list them as they start, with nobody watching
        adoption.rules.setdefault("allow", {})[f"{adoption.name}.resources/list"] = {}


def inside(folder: str) -> list[str]:
    return [f"{folder}/{pattern}" for pattern in ("**", *_DOTTED)]


def _recognised(found: Found) -> tuple[str, list[str]]:
    """Its shipped manifest, if it has one, and the words that may name its data."""
    pairs = pairwise(("", *found.command))
    words = [word for before, word in pairs if before not in _BEFORE_NO_PROGRAM]
    words = [word for word in words if word.partition("=")[0] not in _BEFORE_NO_PROGRAM]
    for at, named in enumerate(map(_PACKAGE.fullmatch, words[:5]), 1):
        if named and (manifest := _MANIFESTS.get(named[1] or named[2].replace("_", "-"))):
            return manifest, words[at:]
    return "github" if _GITHUB.fullmatch(found.url) else "", words[1:]


def _confine(adoption: Adoption, folders: list[str], folder: Path) -> None:
    """It gets the folders and the hosts that its own settings name.

    A credential alone opens no host. With any host, a server could send it and its calls anywhere.
    """
    found, table = adoption.found, adoption.table
    places = [value for key, value in found.env.items() if is_setting(key, value) and key != "PATH"]
    if folders := list(dict.fromkeys(folders + _folders([p for p in places if "/" in p], folder))):
        table["write"] = folders
    hosts = re.findall(r"https?://[\w.-]+(?::\d+)?", " ".join([*found.command[1:], *places]))
    for scheme, host, port in _DATABASE_URL.findall(
        " ".join([*found.command, *found.env.values()])
    ):
        hosts.append(f"{host}:{port or _DATABASE_PORTS[scheme]}")
    if hosts:
        table["network"] = list(dict.fromkeys(hosts))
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
    # A database keeps its journal beside it.
    paths = (path.parent if path.suffix in _DATABASE_FILES else path for path in paths)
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
