"""Reads the sandbox's repository as untrusted bytes. The host's git is never pointed at it."""

import hashlib
import os
import re
import stat
import struct
import tempfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from narrows.sandbox.workspace.git import Git, GitFailed
from narrows.sandbox.workspace.tree import Stamp, Tree, is_folder, join

OBJECT = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_REF = r"refs/[^\x00-\x20\x7f~^:?*\[\\]+"
_MAX_OBJECT = 1 << 32

Entries = dict[bytes, tuple[tuple[int, str, int], ...]]  # Path: mode, object and stage of each.


def walk(tree: Tree, folder: str, depth: int = 20) -> Iterator[tuple[str, bool]]:
    """Each path beneath `folder`, and whether it is a folder. Folders are listed lazily."""
    for name in tree.names(folder) if depth else ():
        path = join(folder, name)
        inner = is_folder(tree.stamp(path))
        yield path, inner
        if inner:
            yield from walk(tree, path, depth - 1)


def read_text(tree: Tree, path: str) -> str:
    return os.fsdecode(tree.read(path) or b"")


def read_refs(tree: Tree) -> dict[str, str]:
    # Loose refs first: git packs a ref before it removes the loose one.
    loose = {path: read_text(tree, path).strip() for path, inner in walk(tree, "refs") if not inner}
    packed = re.findall(rf"^({OBJECT}) ({_REF})$", read_text(tree, "packed-refs"), re.M)
    refs = {name: value for value, name in packed}
    for name, value in loose.items():
        if re.fullmatch(OBJECT, value) and re.fullmatch(_REF, name) and not name.endswith(".lock"):
            refs[name] = value
    head = read_text(tree, "HEAD").strip()
    if re.fullmatch(rf"{OBJECT}|ref: (?=refs/heads/){_REF}", head):
        refs["HEAD"] = head
    return refs


def read_index(data: bytes, width: int) -> Entries:
    """The staged entries. `width` is the size of an object name."""
    entries: Entries = {}
    if not data:
        return entries
    try:
        magic, version, count = struct.unpack_from(">4sII", data)
        if magic != b"DIRC" or version not in (2, 3, 4):
            raise ValueError
        entry = struct.Struct(f">24xI12x{width}sH")
        offset, path = 12, b""
        for _ in range(count):
            mode, name, flags = entry.unpack_from(data, offset)
            start, only_intended = offset + entry.size, False
            if flags & 0x4000:
                start, only_intended = start + 2, bool(data[start] & 0x20)
            if version == 4:  # A path drops some bytes from the one before, and adds its own.
                dropped = data[start] & 0x7F
                if data[start] & 0x80:
                    start += 1
                    dropped = (dropped + 1) << 7 | data[start]
                offset = data.index(b"\0", start + 1) + 1
                path = (path[: len(path) - dropped] + data[start + 1 : offset - 1])[:4096]
            else:
                path = data[start : data.index(b"\0", start)]
                offset += (start + len(path) - offset + 8) & ~7
            if not only_intended:
                entries[path] = (*entries.get(path, ())[:2], (mode, name.hex(), flags >> 12 & 3))
        if data[offset : offset + 4] == b"link":  # A split index lists only some of its entries.
            raise ValueError
    except (ValueError, IndexError, struct.error) as error:
        raise GitFailed("the sandbox's git index cannot be read") from error
    return entries


def copy_objects(private: Tree, common: Tree, git: Git, copied: set[str]) -> None:
    """Give the host the sandbox's objects, each under the name that its content hashes to."""
    for path, _ in walk(private, "objects", depth=2):
        if path in copied:
            continue
        try:
            if re.fullmatch(r"objects/pack/pack-\w+\.pack", path):
                with private.reader(path) as pack:
                    git("index-pack", "--stdin", feed=pack)
            elif re.fullmatch(OBJECT, name := path[8:10] + path[11:]) and not common.stamp(path):
                with private.reader(path) as loose, tempfile.TemporaryFile() as copy:
                    if _copy_and_hash(loose, copy, len(name)) != name:
                        continue
                    copy.seek(0)
                    common.put(path, copy, Stamp(stat.S_IFREG | 0o444), None)
        except (OSError, zlib.error):
            continue  # If a ref needs this object, the check of that ref fails.
        copied.add(path)


def _copy_and_hash(loose: BinaryIO, copy: BinaryIO, digits: int) -> str | None:
    digest = hashlib.new("sha1" if digits == 40 else "sha256")
    stream, size = zlib.decompressobj(), 0
    while not stream.eof and size < _MAX_OBJECT and (block := loose.read(1 << 14)):
        copy.write(block)
        plain = stream.decompress(block)
        digest.update(plain)
        size += len(plain)
    return digest.hexdigest() if stream.eof and not stream.unused_data else None
