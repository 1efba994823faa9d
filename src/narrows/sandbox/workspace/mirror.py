"""Keeps the files of a real folder and of its view alike.

For each path we remember what both sides held when they last agreed. If only the sandbox has moved
since, its version goes to the host, or is held for review. If only the host has, the view follows.
If both have, the host's version stays and the sandbox's is held.
"""

import errno
import logging
import os
import stat
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from narrows.sandbox.workspace.agreed import THROUGH, UNSEEN, Agreed, Pair
from narrows.sandbox.workspace.held import Held, Kind, Shelf
from narrows.sandbox.workspace.layers import Layers
from narrows.sandbox.workspace.survey import Survey
from narrows.sandbox.workspace.tree import (
    Changed,
    Stamp,
    has_content,
    is_folder,
    is_temporary,
    join,
)
from narrows.sandbox.workspace.watch import Watch

logger = logging.getLogger(__name__)

_IN_THE_WAY = (errno.EEXIST, errno.ENOTDIR, errno.ENOTEMPTY, errno.ELOOP)
MAX_DEPTH = 100
CONFLICT = "the host changed it too"


class Mirror:
    def __init__(
        self, name: str, layers: Layers, survey: Survey, agreed: Agreed, shelf: Shelf, watch: Watch
    ) -> None:
        self._name, self._layers, self._survey = name, layers, survey
        self._agreed, self._shelf, self._watch = agreed, shelf, watch
        self._rules = survey.rules
        self.writes = watch.changes()
        self.stuck: set[str] = set()  # Paths whose work is still only in the layer.
        self._failures: Counter[str] = Counter()
        self._touched: set[str] = set()
        self._done: set[tuple[str, bool]] = set()
        self._thorough = False
        with layers.layer.folder("") as root:
            watch.add(self.writes, "", root)

    def sync(self, *, thorough: bool = False) -> None:
        self._touched, lost_writes = self.writes.take()
        edits, lost_edits = self._survey.take()
        paths = self._touched | edits
        self._thorough = thorough or lost_writes
        self._layers.stale = True
        if lost_edits:
            self._layers.refresh()
        if self._thorough or lost_edits:
            paths.update(self._layers.layer.names(""), self._agreed.pairs)
        self._done = set()
        for path in sorted(paths):  # A folder sorts before what it holds.
            self._visit(path, arrived=False)

    def undo_discarded(self) -> None:
        """The view goes back to the host's version of whatever has left the shelf."""
        for path, pair in list(self._agreed.pairs.items()):
            if pair.held and not self._shelf.has(pair.held):
                self._agreed.note(path, Pair(pair.layer, UNSEEN))
                self.writes.paths.add(path)

    def _visit(self, path: str, *, arrived: bool) -> None:
        if is_temporary(path.rpartition("/")[2]) or self._survey.skips(path):
            return
        if (path, arrived) in self._done or (path, True) in self._done:
            return
        self._done.add((path, arrived))
        self.stuck.discard(path)
        try:
            if path.count("/") >= MAX_DEPTH:
                raise OSError(errno.ENAMETOOLONG, f"it lies more than {MAX_DEPTH} folders deep")
            self._reconcile(path, arrived)
            self._failures.pop(path, None)
        except OSError as error:
            self._failures[path] += 1
            if isinstance(error, Changed) or self._failures[path] < 3:  # Most often a lost race.
                self.writes.paths.add(path)
            logger.debug("%r is not in step yet: %s", path, error)
            with suppress(OSError):
                if self._layers.layer.stamp(path) is None:
                    return
            self.stuck.add(path)

    def _last(self, path: str, theirs: Stamp | None, arrived: bool) -> Pair:
        """`arrived`: the path is inside a folder that the host has just put there."""
        pair = self._agreed.pairs.get(path)
        if theirs and (arrived or path in self._survey.renewed):
            return (pair or Pair(THROUGH, None))._replace(host=UNSEEN)
        return pair or Pair(THROUGH, self._survey.at_start(path, theirs))

    def _reconcile(self, path: str, arrived: bool) -> None:
        layers = self._layers
        written, theirs = layers.written(path), layers.host.stamp(path)
        last = self._last(path, theirs, arrived)
        # A file that reached the host from the layer may leave the layer without a trace.
        mine = None if written == THROUGH and last.layer not in (THROUGH, None) else written
        moved = theirs != last.host
        edited = mine not in (last.layer, THROUGH)
        if not (edited or moved or last.held) and path in self._touched and has_content(mine):
            edited = not layers.alike(path, mine, theirs)  # Two writes may share one clock tick.
        if moved:
            self._survey.learn(path, theirs)
            if is_folder(theirs):  # It stays news until its contents have been looked at.
                self._agreed.note(path, last)
        now = Pair(written, theirs, by_host=theirs is not None and (moved or last.by_host))

        if self._rules.is_hidden(path) and not (is_folder(mine) or is_folder(theirs)):
            self._keep_secret(path, now, last, edited)
        elif is_folder(mine) and is_folder(theirs):
            if moved:
                layers.refresh()
            self._agreed.note(path, now)
            if edited or moved or self._thorough or path in self._touched:
                self._descend(path, arrived=moved, host=moved or layers.covers(path))
        elif (edited or moved) and mine != THROUGH and layers.alike(path, mine, theirs):
            self._shelf.drop(last.held)
            self._agreed.note(path, now)
            if is_folder(last.layer) or is_folder(last.host):
                self._descend(path)
        elif edited and (not moved or theirs is None):
            self._push(path, mine, now, last)
        elif edited and mine is not None:
            self._keep_both(path, mine, now, last)
        elif moved or (mine == THROUGH and not is_folder(theirs)):
            self._pull(path, now)
        elif self._thorough and is_folder(mine):
            self._descend(path)

    def _descend(self, path: str, *, arrived: bool = False, host: bool = False) -> None:
        names = set(self._agreed.children.get(path, ()))
        if is_folder(self._layers.layer.stamp(path)):
            with self._layers.layer.folder(path) as folder:
                self._watch.add(self.writes, path, folder)  # Before the listing: miss nothing.
                names.update(os.listdir(folder))
        if host:
            names.update(self._layers.host.names(path))
        if arrived:
            names.update(self._layers.view.names(path))
        for name in names:
            self._visit(join(path, name), arrived=arrived)

    def _keep_both(self, path: str, mine: Stamp, now: Pair, last: Pair) -> None:
        self._hold(path, mine, last, path, CONFLICT)
        self._agreed.note(path, now._replace(host=UNSEEN))  # Held once, even if the pull fails.
        if is_folder(mine):
            self._descend(path)
        self._pull(path, now)

    def _keep_secret(self, path: str, now: Pair, last: Pair, edited: bool) -> None:
        """The sandbox never sees the host's version, so it cannot mean to delete it."""
        held = last.held
        if now.layer and has_content(now.layer):
            if edited:
                held = self._hold(path, now.layer, last, path, "it is a secret file")
        else:
            self._shelf.drop(held)
            held = None
            if now.layer == THROUGH and now.host:
                if self._layers.view.stamp(path) is None:
                    self._layers.refresh()
                self._layers.view.unlink(path)
                now = now._replace(layer=None)
        self._agreed.note(path, now._replace(held=held))

    def _push(self, path: str, mine: Stamp | None, now: Pair, last: Pair) -> None:
        """Carry the sandbox's version to the host."""
        layers, theirs = self._layers, now.host
        if is_folder(theirs):
            self._descend(path, host=True)
            if layers.written(path) != now.layer:  # Something newer on the host came back.
                self.writes.paths.add(path)
                return
        if mine and has_content(mine):
            # The content is opened once, so the link that is judged is the link that is written.
            with layers.layer.content(path, mine) as content:
                self._deliver(path, mine, now, last, content)
        else:
            self._deliver(path, mine, now, last, None)
        if mine and layers.layer.stamp(path) is None:
            # Removed while it crossed. The copy shows through as if it had come back: be quick.
            self._reconcile(path, arrived=False)
        elif is_folder(mine):
            self._descend(path)
        elif now.layer == THROUGH:
            layers.stale = True
            layers.refresh()

    def _deliver(
        self, path: str, mine: Stamp | None, now: Pair, last: Pair, content: BinaryIO | str | None
    ) -> None:
        host, layer, theirs = self._layers.host, self._layers.layer, now.host
        emptied = mine is None and is_folder(theirs)
        target = content if isinstance(content, str) else None
        objection = self._rules.objection(path, folder=is_folder(mine or theirs), target=target)
        if theirs and not objection:
            objection = self._rules.objection(path, folder=is_folder(theirs))
        if not objection:
            try:
                if theirs and has_content(theirs) and now.by_host:
                    self._shelf.keep_replaced(self._survey.folder, host, path, theirs)
                if theirs and (content is None or is_folder(theirs)):
                    host.remove(path, theirs)
                    theirs = None
                if mine and content is not None:
                    mine = host.put(path, content, mine, theirs, partial(layer.stamp, path))
                elif mine:
                    self._make_folder(path)
            except (Changed, FileNotFoundError):
                raise
            except OSError as error:
                if mine and error.errno in _IN_THE_WAY:
                    self._keep_both(path, mine, now, last)
                    return
                objection = path, f"it could not be written: {error.strerror}"
            else:
                self._shelf.drop(last.held)
                self._agreed.note(path, Pair(now.layer, self._confirm(host.stamp(path), mine)))
                return
        held = None if emptied else self._hold(path, mine, last, *objection)
        self._agreed.note(path, now._replace(held=held))

    def _make_folder(self, path: str) -> None:
        with self._layers.layer.folder(path) as folder:
            mode = stat.S_IMODE(os.fstat(folder).st_mode)
        if not self._layers.host.make_folder(path, mode & 0o777 | 0o700):
            raise Changed(errno.ESTALE, "the host has just made it too")
        self._layers.keep_apart(path)
        self._survey.learn(path, self._layers.host.stamp(path))

    @staticmethod
    def _confirm(found: Stamp | None, source: Stamp | None) -> Stamp | None:
        """A copy as we just made it. If its own side has changed it already, that is news."""
        if source is None or found is None:
            return None if found == source else UNSEEN
        return found if found[1:3] == source[1:3] else UNSEEN

    def _pull(self, path: str, now: Pair) -> None:
        """Make the view show the host's version."""
        layers, view, theirs = self._layers, self._layers.view, now.host
        shown = view.stamp(path)
        if is_folder(shown) or (now.layer == THROUGH and _outline(shown) != _outline(theirs)):
            layers.refresh()
            shown = view.stamp(path)
        if is_folder(shown) and not is_folder(theirs):
            self._descend(path, arrived=True)
        if layers.written(path) != now.layer:
            self.writes.paths.add(path)  # The sandbox got there first: judge it again.
            return
        # An open file or a working folder outlives the refresh, and the layer is never refreshed.
        if now.layer != THROUGH or _outline(shown) != _outline(theirs):
            copy = theirs
            if theirs and has_content(theirs):
                if shown and is_folder(shown):
                    view.remove(path, shown)
                    shown = None
                with layers.host.content(path, theirs) as content:
                    copy = view.put(path, content, theirs, shown)
            else:
                if shown:
                    view.remove(path, shown)
                if is_folder(theirs):
                    view.make_folder(path)
            written = layers.written(path)
            if written not in (THROUGH, None):
                written = self._confirm(written, copy)
            elif is_folder(theirs) or has_content(theirs):
                written = UNSEEN  # The sandbox has removed it already.
            now = now._replace(layer=written)
        self._agreed.note(path, now)
        if is_folder(theirs):
            self._descend(path, arrived=True, host=True)
        elif path in self._agreed.children:
            self._descend(path)

    def _hold(self, path: str, mine: Stamp | None, last: Pair, group: str, reason: str) -> str:
        kinds: dict[int, Kind] = {
            stat.S_IFREG: "file",
            stat.S_IFLNK: "link",
            stat.S_IFDIR: "folder",
        }
        mode = mine.mode if mine else 0
        kind = kinds.get(stat.S_IFMT(mode), "removal")
        held = Held(kind, str(self._survey.folder), path, group, reason, mode)
        if mine and has_content(mine):
            with self._layers.layer.content(path, mine) as content:
                name = self._shelf.add(self._name, held, content)
        else:
            name = self._shelf.add(self._name, held)
        self._shelf.drop(last.held)
        return name


def _outline(stamp: Stamp | None) -> tuple[int, ...] | None:
    return stamp.outline if stamp else None
