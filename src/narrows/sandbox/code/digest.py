"""The digest of a file or folder."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path


def digest(root: str, memory: Path | None = None) -> str:
    """SHA-256 over names, contents and link targets.

    `memory` is a folder that remembers the answer for as long as no file's change time moves, which
    no user can set back. Then only a first call reads the files.
    """
    entries = list(_entries(root, os.path.isdir(root)))
    if memory is None:
        return _read(root, entries)
    stamps = hashlib.sha256()
    for path in entries:
        stat = os.lstat(path)
        stamps.update(ascii((path, stat.st_ino, stat.st_size, stat.st_ctime_ns)).encode())
    note = memory / stamps.hexdigest()
    if not note.is_symlink():
        memory.mkdir(parents=True, exist_ok=True)
        found = _read(root, entries)
        try:
            note.symlink_to(found)  # a link is written whole or not at all
        except FileExistsError:
            return found
    return os.readlink(note)


def _entries(path: str, folder: bool) -> Iterator[str]:
    if not folder:
        yield path
        return
    with os.scandir(path) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        # Python rewrites its caches whenever the host runs the same code.
        if entry.name != "__pycache__":
            yield from _entries(entry.path, entry.is_dir(follow_symlinks=False))


def _read(root: str, entries: list[str]) -> str:
    total = hashlib.sha256(b"narrows/code/v1\0")
    for path in entries:
        if os.path.islink(path):
            content = b"link " + os.fsencode(os.readlink(path))
        elif os.path.isfile(path):
            with open(path, "rb") as file:
                content = b"file " + hashlib.file_digest(file, "sha256").hexdigest().encode()
        else:
            continue
        total.update(os.fsencode(path.removeprefix(root)) + b"\0" + content + b"\0")
    return total.hexdigest()
