"""The view's own `.git`, and the host's repository that it stands in for."""

import hashlib
import io
import json
import re
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from narrows.sandbox.workspace.git import Git
from narrows.sandbox.workspace.gitdata import copy_objects
from narrows.sandbox.workspace.rules import Rules
from narrows.sandbox.workspace.tree import Stamp, Tree

PLAIN = Stamp(stat.S_IFREG | 0o644)


class Private:
    def __init__(self, git: Git, own: Path, common: Path, home: Path, rules: Rules) -> None:
        self.git, self.rules, self.home = git, rules, home
        self.own, self.common = own, common  # They differ in a linked working tree.
        self.path = home / "git"
        self.path.mkdir(exist_ok=True)
        self.tree = Tree(self.path)
        self._copied: set[str] = set()
        self._notes = home / "git.json"
        # What was last agreed, by the part that agreed it.
        self.notes: dict[str, Any] = (
            json.loads(self._notes.read_text()) if self._notes.exists() else {}
        )

    def save(self) -> None:
        draft = self._notes.with_suffix(".draft")
        draft.write_text(json.dumps(self.notes))
        draft.replace(self._notes)

    def write(self, path: str, content: bytes, like: Stamp = PLAIN) -> None:
        self.tree.put(path, io.BytesIO(content), like, self.tree.stamp(path))

    @contextmanager
    def locked(self, path: str) -> Iterator[None]:
        """Take git's own lock on a file. It raises while the sandbox's git has it."""
        self.tree.put(f"{path}.lock", io.BytesIO(), PLAIN, None)
        try:
            yield
        finally:
            self.tree.unlink(f"{path}.lock")

    def fetch(self) -> None:
        with closing(Tree(self.common)) as common:
            copy_objects(self.tree, common, self.git, self._copied)

    def needs_review(self, path: str, mode: str, name: str) -> bool:
        """Whether a checkout of this entry would give the host something it has not reviewed."""
        if not int(mode, 8):
            return False
        target = self.git("cat-file", "blob", name) if mode == "120000" else None
        if not self.rules.objection(path, folder=mode == "160000", target=target):
            return False
        if re.match(rf"{mode} \w+ {name}\t", self.git.ask("ls-tree", "HEAD", "--", path) or ""):
            return False
        with closing(Tree(self.git.folder)) as host:
            found = host.stamp(path)
            if found and stat.S_ISLNK(found.mode):
                return host.target(path) != target
            content = host.read(path)
        if found is None or content is None or target is not None:
            return True
        digest = hashlib.new("sha1" if len(name) == 40 else "sha256")
        digest.update(b"blob %d\0%b" % (len(content), content))
        return digest.hexdigest() != name or (mode == "100755" and not found.mode & 0o100)
