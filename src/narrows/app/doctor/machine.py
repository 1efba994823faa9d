"""The servers, the clients and the kernel's own files, as they are on this machine. It blocks."""

import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ada_url import URL

from narrows.app.doctor.report import Finding, Item, refused
from narrows.config.clients import entries, files
from narrows.contract.bundle import Bundle
from narrows.contract.manifest import Server
from narrows.contract.refusal import Refused

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def servers(bundle: Bundle, home: Path) -> Iterator[Item | Finding]:
    for name, server in bundle.servers.items():
        tools = sum(tool.server == name and "/" not in tool.name for tool in bundle.tools.values())
        if server.command:
            yield Item("server", name, f"local, sandbox {server.sandbox}, tools: {tools}")
            yield from _local(name, server, home)
        elif server.url:
            url = URL(server.url)  # its path or its query may be a secret
            yield Item("server", name, f"{server.protocol} at {url.origin}, tools: {tools}")
            if url.protocol == "http:" and url.hostname not in _LOOPBACK:
                text = "Its calls and credentials cross the network in the clear."
                yield Finding("medium", "server.plaintext", name, text, "Give it an https:// URL.")


def _local(name: str, server: Server, home: Path) -> Iterator[Finding]:
    if server.sandbox == "none":
        text = "It can do all that you can, the kernel's keys included. Its code is not pinned."
        fix = 'Remove `sandbox = "none"`, and list what it needs in `read`, `write` and `network`.'
        yield Finding("high", "server.unconfined", name, text, fix)
        return
    from narrows.sandbox import code  # only Linux can have a confined server

    try:
        code.verified(server.code, home)
    except Refused as refusal:
        yield refused("high", "server.unpinned", name, refusal)


def clients(bundle: Bundle, environ: Mapping[str, str], served: str) -> Iterator[Item | Finding]:
    """I0: a server that a client starts for itself is one that the kernel never sees."""
    folder = Path(bundle.folder)
    for file in files.usual(folder, environ):
        try:
            listed = [
                (name, entry)
                for listing in files.listings(file, folder)
                for name, entry in listing.servers.items()
                if name not in listing.disabled and not _is_off(entry)
            ]
        except Refused as refusal:
            yield refused("medium", "client.unreadable", str(file), refusal)
            continue
        direct = [name for name, entry in listed if not _is_ours(entry, served)]
        if listed:
            text = f"through the gateway: {len(listed) - len(direct)}, around it: {len(direct)}"
            yield Item("client", str(file), text)
        for name in direct:
            text = "The client reaches this server without the gateway, so no grant applies to it."
            fix = "Run `narrows init` to take it over, or remove it from that file."
            yield Finding("high", "client.bypass", f"{name:.80} in {file}", text, fix)


def _is_off(entry: object) -> bool:
    return isinstance(entry, dict) and (
        entry.get("disabled") is True or entry.get("enabled") is False
    )


def _is_ours(entry: object, served: str) -> bool:
    urls = (entry.get("url"), entry.get("httpUrl")) if isinstance(entry, dict) else ()
    return entries.is_gateway(entry) or f"{served}/mcp" in urls


def permissions(bundle: Bundle, home: Path) -> Iterator[Finding]:
    for path in (home, home / "seal.key"):
        with suppress(FileNotFoundError):
            status = path.stat()
            if status.st_uid != os.getuid() or status.st_mode & 0o077:
                mode = "700" if stat.S_ISDIR(status.st_mode) else "600"
                text = (
                    "Another user owns or can open it, and it guards the kernel's keys and secrets."
                )
                fix = f"Own it, and run `chmod {mode}` on it. If anyone read it, rotate them."
                yield Finding("high", "state.permissions", str(path), text, fix)
    for name in bundle.inputs:
        with suppress(OSError):
            if os.stat(name).st_mode & stat.S_IWOTH:
                text = "Any user can change it, and so what the next `apply` signs."
                yield Finding("medium", "state.permissions", name, text, "Run `chmod o-w` on it.")
