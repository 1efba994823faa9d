"""Reads narrows.toml and the files that it names. Nothing else in a config touches their text."""

import glob
import os
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from msgspec import Struct, structs

from narrows.config.keys import Key, nearest, read_toml, several
from narrows.config.schema import Config, LayerTable, Manifest, ServerTable, ToolTable
from narrows.contract.bundle import LayerName

S = TypeVar("S", bound=Struct)

MAX_FILE_BYTES = 16 * 2**20
SHIPPED = Path(__file__).with_name("manifests")


class Described(Struct, frozen=True):
    """One tool's manifest, and where to mend it."""

    table: ToolTable
    key: Key
    shipped: bool = False  # it may describe another version of the server, and that is no mistake


@dataclass
class Loaded:
    config: Config
    key: Key
    folder: str
    inputs: dict[str, str] = field(default_factory=dict)
    tools: dict[str, dict[str, Described]] = field(default_factory=dict)  # by server
    memories: set[str] = field(default_factory=set)  # the servers that keep what they are sent
    environments: dict[str, dict[str, str]] = field(default_factory=dict)  # from their manifests
    policies: dict[LayerName, dict[str, str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def path(self, written: str) -> str:
        return os.path.realpath(os.path.join(self.folder, os.path.expanduser(written)))

    def read(self, path: str, key: Key) -> str:
        return read_text(path, key, self.inputs)


def load(path: str | Path) -> Loaded:
    folder, name = os.path.split(os.path.abspath(path))
    if not os.path.lexists(path):
        raise Key(str(path)).wrong("does not exist", "Run `narrows init` to write one.")
    inputs: dict[str, str] = {}
    text = read_text(os.path.join(os.path.realpath(folder), name), Key(name), inputs)
    loaded = load_text(text, folder, name)
    loaded.inputs |= inputs
    return loaded


def load_text(text: str, folder: str | Path, name: str = "narrows.toml") -> Loaded:
    loaded = Loaded(read_toml(text, Config, name), Key(name), os.path.realpath(folder))
    for server, table in loaded.config.servers.items():
        _load_manifest(loaded, server, table)
    if "agent" not in loaded.config.servers and _names_agent(loaded.config):
        _load_manifest(loaded, "agent", ServerTable(manifest="agent"))
    for layer, written in loaded.config.policies.items():
        files = written.files if isinstance(written, LayerTable) else written
        loaded.policies[layer] = _load_policies(loaded, files, loaded.key / "policies" / layer)
    return loaded


def shipped_manifests() -> list[str]:
    return sorted(file.stem for file in SHIPPED.glob("*.toml"))


def overlay(under: ToolTable, over: ToolTable) -> ToolTable:
    returns = _stated_over(under.returns, over.returns)
    return structs.replace(_stated_over(under, over), args=under.args | over.args, returns=returns)


def _stated_over(under: S, over: S) -> S:
    stated = {name: value for name, value in structs.asdict(over).items() if value is not None}
    return structs.replace(under, **stated)


def _names_agent(config: Config) -> bool:
    """`agent` stands for a coding agent's own tools, which `narrows hook` reports."""
    return any(
        action.startswith("agent.")
        for grant in config.grants.values()
        for action in (*grant.allow, *grant.ask, *grant.deny)
    )


def _load_manifest(loaded: Loaded, server: str, table: ServerTable) -> None:
    key, name = loaded.key / "servers" / server, table.manifest
    name = name or ("a2a" if table.protocol == "a2a" else "")  # every peer has the same tools
    manifest, shipped = Manifest(), name in shipped_manifests()
    if shipped:
        manifest = read_toml((SHIPPED / f"{name}.toml").read_text("utf-8"), Manifest, name)
    elif name:
        if not ("/" in name or "." in name):
            fix = f"{nearest(name, shipped_manifests())} Or give the path of a .toml file."
            raise (key / "manifest").wrong(f"names `{name}`, which narrows does not ship", fix)
        manifest = read_toml(loaded.read(loaded.path(name), key / "manifest"), Manifest, name)

    tools = loaded.tools[server] = {
        tool: Described(each, Key(name) / "tools" / tool, shipped)
        for tool, each in manifest.tools.items()
    }
    for tool, inline in table.tools.items():
        merged = overlay(tools[tool].table, inline) if tool in tools else inline
        tools[tool] = Described(merged, key / "tools" / tool)
    loaded.environments[server] = manifest.env
    if manifest.memory if table.memory is None else table.memory:
        loaded.memories.add(server)


def _load_policies(loaded: Loaded, files: str | list[str], key: Key) -> dict[str, str]:
    texts: dict[str, str] = {}
    for pattern, at in several(files, key):
        found = glob.glob(os.path.expanduser(pattern), root_dir=loaded.folder, recursive=True)
        if not found:  # a forbid that went missing must not go unnoticed
            raise at.wrong(f"matches no file in {loaded.folder}", "Mend the path, or remove it.")
        texts |= {name: loaded.read(loaded.path(name), at) for name in sorted(found)}
    if blank := [
        name for name, text in texts.items() if not text.strip()
    ]:  # as a failed save leaves
        raise key.wrong(f"names {blank[0]}, which is empty", "Restore it, or put a comment in it.")
    return texts


def read_text(path: str, key: Key, inputs: dict[str, str]) -> str:
    subject = f"names {path}, which " if key.steps else ""
    if not os.path.isfile(path):
        raise key.wrong(f"{subject}is not a file", "Mend the path.")
    try:
        with open(path, "rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
        if len(raw) > MAX_FILE_BYTES:
            raise key.wrong(f"{subject}is over {MAX_FILE_BYTES >> 20} MiB", "Make it smaller.")
        text = raw.decode("utf-8-sig")
    except OSError as error:
        fix = "Check its permissions."
        raise key.wrong(f"{subject}cannot be read: {error.strerror}", fix) from None
    except UnicodeDecodeError:
        raise key.wrong(f"{subject}is not UTF-8 text", "Save it as UTF-8.") from None
    inputs[path] = sha256(raw).hexdigest()
    return text.replace("\r\n", "\n")
