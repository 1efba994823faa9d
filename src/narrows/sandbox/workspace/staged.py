"""Carries staged changes between the view's repository and the host's."""

import os
import re
from contextlib import closing
from functools import lru_cache, partial

from narrows.sandbox.workspace.gitdata import Entries, read_index
from narrows.sandbox.workspace.private import Private
from narrows.sandbox.workspace.tree import Stamp, Tree

_MODES = (0o100644, 0o100755, 0o120000, 0o160000)


class Staged:
    def __init__(self, private: Private, width: int, secrets: set[str]) -> None:
        self._private, self._width, self._secrets = private, width, secrets
        self._entries = lru_cache(maxsize=1)(partial(read_index, width=width))
        self._agreed = private.home / "index"
        self._mine: Stamp | None = None
        self._theirs: Stamp | None = None

    def _on_host(self) -> Stamp | None:
        with closing(Tree(self._private.own)) as own:
            return own.stamp("index")

    def _staged_on_host(self) -> Entries:
        entries: Entries = {}
        listing = os.fsencode(self._private.git("ls-files", "--stage", "-z"))
        for mode, name, stage, path in re.findall(rb"(\d+) (\w+) (\d)\t([^\0]*)\0", listing):
            entries[path] = (*entries.get(path, ()), (int(mode, 8), name.decode(), int(stage)))
        return entries

    def push(self) -> None:
        """Stage on the host each entry that the sandbox has changed and the host has not."""
        private = self._private
        stamp = private.tree.stamp("index")
        if stamp == self._mine or (data := private.tree.read("index")) is None:
            return
        before = self._agreed.read_bytes() if self._agreed.exists() else b""
        if data != before:
            last, mine = self._entries(before), self._entries(data)
            if changed := {path for path, _ in last.items() ^ mine.items()}:
                private.fetch()
                in_step = self._theirs is not None and self._on_host() == self._theirs
                host = last if in_step else self._staged_on_host()
                untouched = [path for path in changed if host.get(path) == last.get(path)]
                self._stage({path: mine.get(path, ()) for path in sorted(untouched)})
                if in_step:
                    self._theirs = self._on_host()
            self._remember(data)
        self._mine = stamp

    def _stage(self, wanted: Entries) -> None:
        git = self._private.git
        names = "".join(f"{name}\n" for entries in wanted.values() for _, name, _ in entries)
        found = git("cat-file", "--batch-check=%(objectname) %(objecttype)", feed=names.encode())
        blobs = set(re.findall(r"(\w+) blob", found))
        lines = []
        for path, entries in wanted.items():
            if all(
                mode in _MODES
                and (name in blobs or mode == 0o160000)
                and not self._private.needs_review(os.fsdecode(path), f"{mode:o}", name)
                for mode, name, _ in entries
            ):
                lines.append(b"0 %b\t%b\0" % (b"00" * self._width, path))
                lines += [b"%o %b %d\t%b\0" % (m, n.encode(), s, path) for m, n, s in entries]
        git("update-index", "-z", "--index-info", feed=b"".join(lines))

    def forget_host(self) -> None:
        """Let the next `pull` happen even if the host's index is unchanged."""
        self._theirs = None

    def pull(self) -> None:
        """Give the view the host's index, if that has changed."""
        private, theirs = self._private, self._on_host()
        if theirs is None or theirs == self._theirs:
            return
        data = self._for_the_view((private.own / "index").read_bytes(), theirs)
        with private.locked("index"):
            if private.tree.stamp("index") != self._mine:
                return  # The sandbox's change goes first, and brings us back here.
            private.write("index", data, theirs)  # Git compares the index's time with the files'.
            self._remember(data)
            self._mine, self._theirs = private.tree.stamp("index"), theirs

    def _for_the_view(self, data: bytes, stamp: Stamp) -> bytes:
        """A tracked file that is hidden must not look deleted, or `commit -a` would delete it."""
        private = self._private
        compressed = data[4:8] == b"\0\0\0\4" or any(private.own.glob("sharedindex.*"))
        secrets = [path for path in self._secrets if compressed or os.fsencode(path) in data]
        if not (secrets or compressed):
            return data
        draft = private.home / "index.edited"
        draft.write_bytes(data)
        os.utime(draft, ns=(stamp.modified, stamp.modified))
        tracked = private.git("ls-files", "-z", "--", *secrets, index=draft) if secrets else ""
        options = ("--no-split-index", "--skip-worktree", "-z", "--stdin")
        private.git("update-index", *options, feed=os.fsencode(tracked), index=draft)
        return draft.read_bytes()

    def _remember(self, data: bytes) -> None:
        draft = self._agreed.with_suffix(".draft")
        draft.write_bytes(data)
        draft.replace(self._agreed)
