"""Which paths changed since the last look, from inotify."""

import os
import struct
from contextlib import suppress

from narrows.sandbox.workspace.tree import is_temporary, join, libc

_EVENT = struct.Struct("iIII")
_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200  # Any change. No reads.
_OVERFLOW, _IGNORED = 0x4000, 0x8000


class Changes:
    """The changed paths of one tree."""

    def __init__(self) -> None:
        self.paths: set[str] = set()
        self.lost = False  # Events were dropped: look at everything, once.
        self.blind = False  # Events cannot be had: look at everything, every time.

    def take(self) -> tuple[set[str], bool]:
        """The paths, and whether there may be others."""
        taken = self.paths, self.lost or self.blind
        self.paths, self.lost = set(), False
        return taken


class Watch:
    def __init__(self) -> None:
        self.descriptor: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._folders: dict[int, dict[Changes, str]] = {}
        self._trees: list[Changes] = []

    def changes(self) -> Changes:
        self._trees.append(Changes())
        return self._trees[-1]

    @property
    def blind(self) -> bool:
        return any(tree.blind for tree in self._trees)

    @property
    def pending(self) -> bool:
        return any(tree.paths or tree.lost for tree in self._trees)

    def add(self, changes: Changes, path: str, folder: int) -> bool:
        """Watch an open folder. True if that is news: it was unwatched, or had another path."""
        number = libc.inotify_add_watch(self.descriptor, b"/proc/self/fd/%d" % folder, _CHANGES)
        if number < 0:
            changes.blind = True
            return False
        paths = self._folders.setdefault(number, {})
        known, paths[changes] = paths.get(changes), path
        return known != path

    def drain(self) -> None:
        with suppress(BlockingIOError):
            for _ in range(64 if self.descriptor >= 0 else 0):  # A busy writer cannot keep us here.
                self._sort(os.read(self.descriptor, 1 << 16))

    def _sort(self, events: bytes) -> None:
        offset = 0
        while offset < len(events):
            number, mask, _, length = _EVENT.unpack_from(events, offset)
            offset += _EVENT.size + length
            name = os.fsdecode(events[offset - length : offset].rstrip(b"\0"))
            if mask & _OVERFLOW:
                for tree in self._trees:
                    tree.lost = True
            elif mask & _IGNORED:
                self._folders.pop(number, None)
            elif name and not is_temporary(name):
                for tree, path in self._folders.get(number, {}).items():
                    tree.paths.add(join(path, name))

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
