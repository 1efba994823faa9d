"""The three faces of a writable folder: the real one, the sandbox's layer, and their overlay."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress

from narrows.sandbox.workspace.agreed import THROUGH
from narrows.sandbox.workspace.tree import Stamp, Tree, has_content, is_folder

_OPAQUE = "user.overlay.opaque"


class Layers:
    def __init__(self, host: Tree, layer: Tree, view: Tree, remount: Callable[[], None]) -> None:
        self.host, self.layer, self.view = host, layer, view
        self._remount = remount
        self.stale = True  # The overlay may remember names that the host has since changed.
        self.doubtful = False  # A refresh spares the names that are in use at that moment.

    def refresh(self) -> None:
        if self.stale:
            self._remount()
            self.stale, self.doubtful = False, True

    def refresh_again(self) -> None:
        if self.doubtful:
            self._remount()
            self.doubtful = False

    def written(self, path: str) -> Stamp | None:
        """The sandbox's version of a path: None if it is gone, THROUGH if it is the host's."""
        if found := self.layer.stamp(path):
            return found if is_folder(found) or has_content(found) else None
        return None if self.covers(path.rpartition("/")[0]) else THROUGH

    def covers(self, path: str) -> bool:
        """Whether the layer hides all that the host has inside this folder."""
        while path:
            if found := self.layer.stamp(path):
                if not is_folder(found):
                    return True
                with self.layer.folder(path) as folder:
                    if _OPAQUE in os.listxattr(folder) and os.getxattr(folder, _OPAQUE) == b"y":
                        return True
            path = path.rpartition("/")[0]
        return False

    def keep_apart(self, path: str) -> None:
        """Keep a folder that the sandbox made from merging with its copy on the host.

        An overlay cannot rename a merged folder, and builds rename the folders they make.
        """
        with suppress(OSError), self.layer.folder(path) as folder:
            os.setxattr(folder, _OPAQUE, b"y")

    def alike(self, path: str, mine: Stamp | None, theirs: Stamp | None) -> bool:
        """Whether the layer and the host hold the same content with the same permissions."""
        if mine is None or theirs is None:
            return mine == theirs
        if not has_content(mine) or mine[:2] != theirs[:2]:
            return False
        if stat.S_ISLNK(mine.mode):
            return self.layer.target(path) == self.host.target(path)
        with self.layer.reader(path) as left, self.host.reader(path) as right:
            while (block := left.read(1 << 16)) == right.read(1 << 16):
                if not block:
                    return True
        return False
