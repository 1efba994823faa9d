"""Lists, shows, accepts and discards held changes."""

import difflib
import hashlib
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from narrows.contract.refusal import Refused
from narrows.sandbox.workspace.git import Git
from narrows.sandbox.workspace.held import Held, Shelf
from narrows.sandbox.workspace.refs import keeper
from narrows.sandbox.workspace.tree import Stamp, Tree, has_content, is_folder

_MAX_SHOWN = 1 << 20
_IN_GIT = ("ref", "stash")


class Change(msgspec.Struct, frozen=True):
    record: str
    held: Held
    on_host: Stamp | None


class Item(msgspec.Struct, frozen=True):
    """Changes that are reviewed together. The id covers both sides, so it names one difference."""

    id: str
    view: str
    name: str
    reason: str
    changes: tuple[Change, ...]


def pending(shelf: Shelf) -> list[Item]:
    groups: dict[tuple[bool, str, str, str], list[Change]] = defaultdict(list)
    for record in shelf.names():
        with suppress(FileNotFoundError), shelf.open(record) as (held, _):
            key = held.kind in _IN_GIT, held.folder, held.group, record.partition(".")[0]
            groups[key].append(Change(record, held, _on_host(held)))
    items = []
    for (in_git, folder, group, view), changes in sorted(groups.items()):
        sides = repr([(change.record, change.on_host) for change in changes])
        name = group if in_git else os.path.join(folder, group)
        name = re.sub("^refs/tags/", "tag ", re.sub("^refs/heads/", "branch ", name))
        identity = hashlib.sha256(sides.encode()).hexdigest()[:12]
        reason = min(changes, key=lambda c: c.held.path != group).held.reason
        items.append(Item(identity, view, name, reason, tuple(changes)))
    return items


def _on_host(held: Held) -> Stamp | None:
    if held.kind not in _IN_GIT:
        with suppress(OSError), closing(Tree(held.folder)) as host:
            return host.stamp(held.path)
    return None


def difference(shelf: Shelf, item: Item) -> Iterator[str]:
    """What accepting would do, line by line. The text is the sandbox's: print it as such."""
    for change in item.changes:
        with shelf.open(change.record) as (held, content):
            try:
                yield from _of_ref(held) if held.kind in _IN_GIT else _of_file(change, content)
            except OSError as error:
                reason = f"{item.name} cannot be shown: {error.strerror or error}."
                raise Refused("review.failed", reason, "Discard it, or clear the cause.") from error


def _of_ref(held: Held) -> list[str]:
    lines = [f"{held.path}: {held.old or 'nothing'} -> {held.new or 'nothing'}"]
    git = Git(Path(held.folder))
    old, new = (v if v and not v.startswith("ref: ") else None for v in (held.old, held.new))
    plain = ("--no-ext-diff", "--no-textconv", "--no-color", "--text")
    log = ("log", "--no-show-signature", "--no-color", "--format=%h %an: %s")
    if old and (dropped := git(*log, old, "--not", *filter(None, [new]), "--")):
        lines += ["Commits that it leaves:", *dropped.split("\n")]
    if new:
        known = ("--not", "--branches", "--tags", "--remotes", "--")
        lines += ["New commits:", *git(*log, *plain, "-p", "--cc", new, *known).split("\n")]
        start = old or git.resolve("HEAD") or git.empty_tree()
        lines += ["In all:", *(git.ask("diff", *plain, start, new, "--") or "").split("\n")]
    return lines


def _of_file(change: Change, content: BinaryIO) -> Iterator[str]:
    held, found, old = change.held, change.on_host, b""
    if found and has_content(found):
        with closing(Tree(held.folder)) as host, host.content(held.path, found) as there:
            old = os.fsencode(there) if isinstance(there, str) else there.read(_MAX_SHOWN + 1)
    new = content.read(_MAX_SHOWN + 1)
    yield f"--- {held.path} on the host: {_describe(found.mode if found else 0)}"
    yield f"+++ {held.path} from the sandbox: {_describe(held.mode)}"
    if max(len(old), len(new)) > _MAX_SHOWN:
        yield f"! Only the first {_MAX_SHOWN} bytes are compared. The rest is NOT shown."
    left, right = [
        side.decode(errors="backslashreplace").split("\n") if side else [] for side in (old, new)
    ]
    if not any(side and side[-1] for side in (left, right)):  # Both end in a line break.
        left, right = left[:-1], right[:-1]
    yield from list(difflib.unified_diff(left, right, lineterm=""))[2:]


def _describe(mode: int) -> str:
    kinds = {0: "nothing", stat.S_IFDIR: "a folder", stat.S_IFLNK: "a link"}
    return kinds.get(stat.S_IFMT(mode), f"a file, {stat.filemode(mode)[1:]}")


def accept(shelf: Shelf, item: Item) -> list[str]:
    """Make the change on the host. Returns anything that the user should know."""
    notes = []
    order = sorted(item.changes, key=lambda c: (c.held.kind != "removal", c.held.path == "HEAD"))
    for change in order:
        try:
            with shelf.open(change.record) as (held, content):
                if held.kind in _IN_GIT:
                    notes += _accept_ref(held)
                else:
                    _accept_file(shelf, change, content)
        except OSError as error:
            raise Refused(
                "review.failed",
                f"{item.name} could not be accepted: {error.strerror or error}.",
                "It is still held. Clear the cause, then run `narrows review` again.",
            ) from error
        _forget(shelf, change)
    return notes


def _accept_file(shelf: Shelf, change: Change, content: BinaryIO) -> None:
    held, found = change.held, change.on_host
    with closing(Tree(held.folder)) as host:
        if found and has_content(found):
            shelf.keep_replaced(Path(held.folder), host, held.path, found)
        if found and (held.kind == "removal" or is_folder(found) != (held.kind == "folder")):
            host.remove(held.path, found)
            found = None
        if held.kind == "folder":
            host.make_folder(held.path)
        elif held.kind != "removal":
            source = os.fsdecode(content.read()) if held.kind == "link" else content
            host.put(held.path, source, Stamp(held.mode), found)


def _accept_ref(held: Held) -> list[str]:
    git = Git(Path(held.folder))
    if held.kind == "stash":
        git("stash", "store", "-m", "narrows: from the sandbox", str(held.new))
        return []
    now = git.value(held.path)
    if now == held.new:
        return []
    if now != held.old:
        if held.new is None or held.new.startswith("ref: "):
            return [f"{held.path} has moved since, and stays as it is."]
        beside = f"narrows/{held.new[:12]}"
        git("update-ref", f"refs/heads/{beside}", held.new)
        return [f"{held.path} has moved since, so the commits are on the branch {beside}."]
    before = git.resolve("HEAD")
    git.move(held.path, now, held.new)
    after = git.resolve("HEAD")
    if after and after != before:  # The index follows, or the commits would look undone.
        changes = git.changes(before or git.empty_tree(), after)
        lines = "".join(f"{mode} {name}\t{path}\0" for path, mode, name in changes)
        git("update-index", "-z", "--index-info", feed=os.fsencode(lines))
    return []


def discard(shelf: Shelf, item: Item) -> None:
    for change in item.changes:
        _forget(shelf, change)


def _forget(shelf: Shelf, change: Change) -> None:
    shelf.drop(change.record)
    if change.held.kind in _IN_GIT:
        with suppress(OSError):
            Git(Path(change.held.folder))("update-ref", "-d", keeper(change.record))
