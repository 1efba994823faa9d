"""The git repository of a view.

The sandbox never touches the host's `.git`. It has a repository of its own, which borrows the
host's objects read-only. Only verified objects, refs and staged entries cross back, as data.
"""

import logging
from contextlib import closing
from pathlib import Path

from narrows.sandbox.workspace.git import Git, learn_config
from narrows.sandbox.workspace.gitdata import walk
from narrows.sandbox.workspace.held import Shelf
from narrows.sandbox.workspace.private import Private
from narrows.sandbox.workspace.refs import Refs
from narrows.sandbox.workspace.settings import Settings
from narrows.sandbox.workspace.staged import Staged
from narrows.sandbox.workspace.tree import Tree, is_folder
from narrows.sandbox.workspace.watch import Changes, Watch

logger = logging.getLogger(__name__)

_WATCHED = ("refs", "reftable", "hooks", "info")


def find(folder: Path) -> tuple[Path, Path, str] | None:
    """The folder's own git folder, the one it shares with other working trees, and its hash."""
    if not (folder / ".git").exists():
        return None
    try:
        answer = Git(folder)("rev-parse", "--git-dir", "--git-common-dir", "--show-object-format")
    except OSError:
        return None
    own, common, algorithm = answer.split("\n")[:3]
    return (folder / own).resolve(), (folder / common).resolve(), algorithm


class Repository:
    def __init__(
        self,
        name: str,
        private: Private,
        algorithm: str,
        secrets: set[str],
        shelf: Shelf,
        watch: Watch,
    ) -> None:
        self._private, self._watch = private, watch
        self._refs = Refs(name, private, shelf)
        self._staged = Staged(private, 20 if algorithm == "sha1" else 32, secrets)
        self._settings = Settings(name, private, shelf)
        self._writes, self._edits = watch.changes(), watch.changes()
        self.stuck = False  # Some of the sandbox's work is still only in its own repository.

    def start(self, config: dict[str, str]) -> list[str]:
        """Fill the view's repository. Returns the folders that it borrows, as NAME=FOLDER."""
        private = self._private
        self._watch_host()
        borrowed = {"host-objects": private.common / "objects", "modules": private.own / "modules"}
        borrowed = {name: path for name, path in borrowed.items() if path.is_dir()}
        for name in ("refs/heads", "refs/tags", "hooks", "info", "objects/pack", *borrowed):
            private.tree.make_folder(name)
        private.write("objects/info/alternates", b"../host-objects\n")
        self._refs.start()
        self._staged.pull()
        self._settings.start(config)
        private.save()
        self._watch_tree(private.tree, self._writes)
        return [f"{name}={path}" for name, path in borrowed.items()]

    def learn(self) -> dict[str, str]:
        """Protect whatever in the folder the host's repository would run."""
        private = self._private
        for place in (private.common / "hooks", *private.own.glob("modules/*/hooks")):
            private.rules.protect(place, "git")
        for place in (private.own, private.common):
            private.rules.protect_place(place, "git")
        return learn_config(private.rules, private.git.folder)

    def learn_edits(self) -> None:
        edits = self._edits
        if edits.lost or edits.blind or any(p.startswith(("config", "hooks")) for p in edits.paths):
            self.learn()

    def undo_discarded(self) -> None:
        if self._refs.holding:
            self._staged.forget_host()

    def sync(self, *, thorough: bool = False, last: bool = False) -> None:
        (writes, lost_writes), (edits, lost_edits) = self._writes.take(), self._edits.take()
        paths = {path for path in writes | edits if not path.endswith(".lock")}
        thorough = thorough or lost_writes or lost_edits or (self.stuck and bool(paths))
        if not (paths or thorough):
            return
        steps = [self._staged.push]
        if thorough or paths != {"index"}:
            steps = [self._watch_both, self._refs.sync, *steps, self._settings.sync]
        steps.append(self._refs.keep_stashes if last else self._pull_index)
        self.stuck = False
        for step in steps:
            try:
                step()
            except (OSError, ValueError) as error:  # Most often a lock that git will soon drop.
                logger.debug("The repository is not in step yet: %s", error)
                self.stuck = True
        self._private.save()

    def _pull_index(self) -> None:
        # The host's index lacks what is held, so the sandbox's next commit would undo that.
        if not self._refs.holding:
            self._staged.pull()

    def _watch_both(self) -> None:
        self._watch_tree(self._private.tree, self._writes)
        self._watch_host()

    def _watch_host(self) -> None:
        for path in {self._private.own, self._private.common}:
            with closing(Tree(path)) as tree:
                self._watch_tree(tree, self._edits)

    def _watch_tree(self, tree: Tree, changes: Changes) -> None:
        def add(path: str) -> None:
            with tree.folder(path) as folder:
                self._watch.add(changes, path, folder)

        add("")
        for top in _WATCHED:
            if is_folder(tree.stamp(top)):
                add(top)
                for path, inner in walk(tree, top):
                    if inner:
                        add(path)
