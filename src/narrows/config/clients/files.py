"""Where each client keeps its MCP servers."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from msgspec import Struct

from narrows.config.clients import jsonc, toml
from narrows.contract.refusal import Refused

MAX_BYTES = 16 * 2**20  # Claude Code keeps its history in the same file
IN_PROJECT = (
    ".mcp.json",
    ".codex/config.toml",
    ".cursor/mcp.json",
    ".vscode/mcp.json",
    ".gemini/settings.json",
)
IN_HOME = (
    ".claude.json",
    ".cursor/mcp.json",
    ".config/Code/User/mcp.json",
    "Library/Application Support/Code/User/mcp.json",
    ".gemini/settings.json",
)
_WRAPPERS = (("mcpServers",), ("servers",), ("mcp_servers",), ("mcp", "servers"))
_DISABLING = (("disabledMcpjsonServers",), ("disabledMcpServers",), ("mcp", "excluded"))


class Listing(Struct, frozen=True):
    """One table of servers in a client's file."""

    file: Path
    at: tuple[str, ...]
    servers: dict[str, Any]
    everywhere: bool  # the client uses it in every project
    disabled: frozenset[str] = frozenset()
    restricted: frozenset[str] = frozenset()  # the client's own rules name them


def usual(folder: Path, environ: Mapping[str, str]) -> list[Path]:
    codex = Path(environ.get("CODEX_HOME") or Path.home() / ".codex", "config.toml")
    files = [*(folder / n for n in IN_PROJECT), *(Path.home() / n for n in IN_HOME), codex]
    found = {file.resolve(): file for file in reversed(files) if os.path.isfile(file)}
    return list(reversed(found.values()))


def listings(file: Path, folder: Path) -> Iterator[Listing]:
    _, data = load(file)
    settings = _settings(file, data, folder)
    off = frozenset(_listed(settings, _DISABLING))
    for at in (*_WRAPPERS, ("projects", str(folder), "mcpServers")):
        if isinstance(servers := dig(data, at), dict):
            everywhere = at in _WRAPPERS and not file.is_relative_to(folder)
            yield Listing(file, at, servers, everywhere, off, _restricted(settings, servers))
    if not any(at[0] in data for at in _WRAPPERS) and file.name.endswith(".json"):
        bare = {
            name: entry
            for name, entry in data.items()
            if isinstance(entry, dict) and entry.keys() & {"command", "url", "httpUrl"}
        }
        yield Listing(
            file, (), bare, not file.is_relative_to(folder), off, _restricted(settings, bare)
        )


def syntax(file: Path) -> ModuleType:
    """The module with `read`, `add` and `remove` for this file."""
    return toml if file.suffix == ".toml" else jsonc


def load(file: Path) -> tuple[str, dict[str, Any]]:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES >> 20} MiB")
        text = file.read_bytes().decode()
        if not isinstance(data := syntax(file).read(text), dict):
            raise ValueError("it holds no object")
    except UnicodeDecodeError:
        raise Refused("client.unreadable", f"{file} is not UTF-8.", "Save it as UTF-8.") from None
    except (OSError, ValueError, RecursionError) as error:
        reason = f"{file} cannot be read: {getattr(error, 'strerror', error)}."
        raise Refused("client.unreadable", reason, "Mend it, then try again.") from None
    return text, data


def dig(data: Any, at: Sequence[str]) -> Any:
    for step in at:
        data = data.get(step) if isinstance(data, dict) else None
    return data


def _settings(file: Path, data: dict[str, Any], folder: Path) -> list[Any]:
    """All the places where its client may say more about a server than the server's entry does."""
    settings, home = [data, dig(data, ("projects", str(folder)))], Path.home() / ".claude.json"
    if file in (folder / ".mcp.json", home):
        others = [each.glob(".claude/settings*.json") for each in (folder, Path.home())]
        for other in (home, *others[0], *others[1]):
            with suppress(Refused):
                _, found = load(other)
                settings.append(dig(found, ("projects", str(folder))) if other == home else found)
    return settings


def _listed(settings: list[Any], keys: Sequence[Sequence[str]]) -> list[str]:
    lists = [dig(each, at) for each in settings for at in keys]
    return [str(name) for names in lists if isinstance(names, list) for name in names]


def _restricted(settings: list[Any], servers: Collection[str]) -> frozenset[str]:
    if _listed(settings, [("mcp", "allowed")]):  # Gemini CLI would not even start the gateway
        return frozenset(servers)
    rules = _listed(settings, [("permissions", "deny"), ("permissions", "ask")])
    prefixes = {
        name: "mcp__" + re.sub(r"[^\w-]", "_", name, flags=re.ASCII) + "__" for name in servers
    }
    return frozenset(n for n in servers if any(f"{r}__".startswith(prefixes[n]) for r in rules))
