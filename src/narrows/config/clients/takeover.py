"""Pointing a client at the gateway, and back. An edit is checked before it is saved."""

import os
import stat
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from msgspec import Struct

from narrows.config.clients.entries import is_gateway
from narrows.config.clients.files import dig, load, syntax
from narrows.contract.refusal import Refused
from narrows.wire.files import write_durably

GATEWAY = "narrows"


class Change(Struct, frozen=True, tag="narrows/client-change/v1"):
    file: str
    at: tuple[str, ...]
    before: str
    after: str


def plan(file: Path, at: tuple[str, ...], taken: Collection[str], gateway: object) -> Change:
    """The file as it is now, and as it would be with the gateway in place of `taken`."""
    text, data = load(file)
    servers = dig(data, at) or {}
    present = any(map(is_gateway, servers.values()))
    if GATEWAY in servers and not present:
        raise _unchanged(file, f"it has another server named {GATEWAY}")
    if not (os.access(file, os.W_OK) and os.access(file.resolve().parent, os.W_OK)):
        raise _unchanged(file, "it is read-only")
    after = _edited(file, text, at, {} if present else {GATEWAY: gateway}, taken)
    return Change(str(file), at, text, after)


def make(change: Change) -> None:
    _save(Path(change.file), change.before, change.after)


def undo(change: Change) -> None:
    """Byte for byte if the file is as it was left. Otherwise, later edits stay."""
    file = Path(change.file)
    text, data = load(file)
    if text == change.after:
        return _save(file, text, change.before)
    before, after = (dig(syntax(file).read(t), change.at) for t in (change.before, change.after))
    if not isinstance(now := dig(data, change.at), dict):
        raise _unchanged(file, f"it no longer has `{'.'.join(change.at)}`")
    back = {name: before[name] for name in reversed(before) if name not in after | now}
    ours = [name for name in after if name not in before and is_gateway(now.get(name))]
    return _save(file, text, _edited(file, text, change.at, back, ours))


def _edited(
    file: Path, text: str, at: tuple[str, ...], added: dict[str, Any], removed: Collection[str]
) -> str:
    editor = syntax(file)
    read: Callable[[str], Any] = editor.read
    expected = read(text)
    try:
        servers = dig(expected, at)
        for name, entry in added.items():
            text, servers[name] = editor.add(text, at, name, entry), entry
        for name in removed:
            text = editor.remove(text, at, name)
            servers.pop(name, None)
        if read(text) == expected:
            return text
    except (ValueError, TypeError):
        pass
    raise _unchanged(file, "it is laid out in a way that narrows cannot edit safely")


def _save(file: Path, before: str, after: str) -> None:
    real = file.resolve()  # a link into someone's dotfiles stays a link
    try:
        mode = stat.S_IMODE(real.stat().st_mode)
        if real.read_bytes() != before.encode():
            raise _unchanged(file, "something else has just written to it")
        write_durably(real, after.encode())
        real.chmod(mode)
    except OSError as error:
        raise _unchanged(file, str(error.strerror).lower()) from None


def _unchanged(file: Path, why: str) -> Refused:
    return Refused("client.unchanged", f"{file} was not changed: {why}.")
