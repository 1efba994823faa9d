"""What the real folder holds: its folders, its secrets, and the paths that the host may run."""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path

from narrows.sandbox.workspace.agreed import UNSEEN
from narrows.sandbox.workspace.git import learn_config
from narrows.sandbox.workspace.rules import Rules
from narrows.sandbox.workspace.tree import Stamp, Tree, is_folder, join
from narrows.sandbox.workspace.watch import Watch

_UNREACHABLE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EXDEV)
_TELLING = frozenset({".git", "HEAD", "pyvenv.cfg"})


class Survey:
    def __init__(self, folder: Path, host: Tree, rules: Rules, watch: Watch, own_git: bool) -> None:
        self.folder, self.rules = folder, rules
        self._host, self._watch, self._own_git = host, watch, own_git
        self._edits = watch.changes()
        self.secrets: set[str] = set()
        self.renewed: set[str] = set()  # New folders: their inode may be one we have seen before.
        self.opened = 0  # When the view was mounted, by the clock that stamps files.
        self.folders: dict[str, int] = {}  # The inode of each folder at that time.

    def skips(self, path: str) -> bool:
        """The view has a `.git` of its own, which is no part of the overlay."""
        return self._own_git and path.partition("/")[0] == ".git"

    def at_start(self, path: str, found: Stamp | None) -> Stamp | None:
        """`found` if the host already had this version when the view was opened."""
        if found is None:
            return None
        if is_folder(found):
            return found if self.folders.get(path) == found.inode else UNSEEN
        parent = path.rpartition("/")[0]  # Moving a folder leaves the times of its files alone.
        stayed = self.at_start(parent, self._host.stamp(parent)) != UNSEEN
        return found if stayed and found.changed < self.opened else UNSEEN

    def take(self) -> tuple[set[str], bool]:
        """The paths that the host has changed, and whether it may have removed others."""
        paths, lost = self._edits.take()
        self.renewed = set()
        if lost:
            self.walk(changed=paths)
        for path in paths:  # Before any of the sandbox's changes is judged.
            if not self.skips(path):
                with suppress(OSError):
                    self.learn(path, self._host.stamp(path))
        return paths, lost

    def learn(self, path: str, found: Stamp | None) -> None:
        """Take account of something that is new on the host."""
        if found is None:
            return
        if is_folder(found):
            with self._host.folder(path) as folder:
                if self._watch.add(self._edits, path, folder):
                    self.renewed.add(path)
        self._notice(path, is_folder(found), stat.S_ISLNK(found.mode))

    def walk(self, changed: set[str] | None = None) -> dict[str, int]:
        """Watch every folder, and return their inodes. `changed` collects what is new."""
        folders, ahead = {}, [""]
        while ahead:
            path = ahead.pop()
            try:
                with self._host.folder(path) as folder:
                    self._watch.add(self._edits, path, folder)
                    folders[path] = os.fstat(folder).st_ino
                    ahead += self._look_into(path, folder, changed)
            except OSError as error:
                if error.errno not in _UNREACHABLE:
                    raise
        return folders

    def _look_into(self, parent: str, folder: int, changed: set[str] | None) -> list[str]:
        inner = []
        all_secret = self.rules.is_secret(f"{parent}/")
        secret_name = self.rules.secret_name
        for entry in list(os.scandir(folder)):
            name = entry.name
            plain = entry.is_file(follow_symlinks=False) and not (all_secret or secret_name(name))
            if plain and changed is None and name not in _TELLING:
                continue  # Nearly every entry ends here, and opening a view waits for this loop.
            path = join(parent, name)
            if self.skips(path):
                continue
            with suppress(FileNotFoundError):
                if entry.is_dir(follow_symlinks=False):
                    inner.append(path)
                self._notice(path, entry.is_dir(follow_symlinks=False), entry.is_symlink())
                if (
                    changed is not None
                    and entry.stat(follow_symlinks=False).st_ctime_ns >= self.opened
                ):
                    changed.add(path)
        return inner

    def _notice(self, path: str, folder: bool, link: bool) -> None:
        name = path.rpartition("/")[2]
        if name == ".git" or path.endswith(".git/config"):
            learn_config(self.rules, self.folder / path.rpartition(".git")[0])
        if folder:
            return
        if link and (secret := self.rules.learn_link(path)) and (self.folder / secret).is_file():
            self.secrets.add(secret)
            self._edits.paths.add(secret)
        if name == "pyvenv.cfg" and not self.opened:  # Once activated, its bin leads the PATH.
            self.rules.protect((self.folder / path).with_name("bin"), "a shell")
        if name == "HEAD" and "/.git/" not in f"/{path}":
            self.rules.learn_head(path)
        if self.rules.is_hidden(path):
            self.secrets.add(path)
