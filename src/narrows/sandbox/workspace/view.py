"""One writable folder, its view, and the state from which a crash is recovered."""

import fcntl
import json
import os
import stat
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from narrows.contract.refusal import Refused
from narrows.sandbox.workspace.agreed import Agreed
from narrows.sandbox.workspace.git import Git, learn_config
from narrows.sandbox.workspace.held import Shelf
from narrows.sandbox.workspace.layers import Layers
from narrows.sandbox.workspace.mirror import Mirror
from narrows.sandbox.workspace.namespace import Namespace
from narrows.sandbox.workspace.private import Private
from narrows.sandbox.workspace.repository import Repository, find
from narrows.sandbox.workspace.rules import USUAL_SECRETS, Rules
from narrows.sandbox.workspace.survey import Survey
from narrows.sandbox.workspace.tree import Tree
from narrows.sandbox.workspace.watch import Watch

_CLOCK_OF_FILES = 5  # CLOCK_REALTIME_COARSE


def lock(home: Path) -> int | None:
    """Claim a view's state. The claim ends with its process, however that ends."""
    descriptor = os.open(home, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def own_programs() -> list[str]:
    """What narrows itself and the user's shell start by name. Any of it may lie in the project."""
    places = [sys.prefix, str(Path(__file__).parents[2]), *os.get_exec_path()]
    return [place for place in places if os.path.isabs(place)]


class View:
    """`home` holds the layer, the view's repository, and `view.json` once it may hold work."""

    def __init__(self, home: Path, shelf: Shelf, watch: Watch, namespace: Namespace) -> None:
        self.home = home
        self._shelf, self._watch, self._namespace = shelf, watch, namespace
        self._resources = ExitStack()
        self._repository: Repository | None = None

    def start(self, folder: Path, protected: Sequence[str], revealed: Sequence[str]) -> None:
        layer = self.home / "layer"
        layer.mkdir()
        layer.chmod(stat.S_IMODE(folder.stat().st_mode) | 0o700)
        if os.geteuid() == 0:
            with suppress(PermissionError):
                os.chown(layer, folder.stat().st_uid, folder.stat().st_gid)
        programs = own_programs()
        config = self._learn(folder, protected, programs, revealed)
        for name in USUAL_SECRETS:
            if self._survey.rules.is_hidden(name) and not (folder / name).is_dir():
                os.mknod(layer / name, stat.S_IFCHR)  # To an overlay, this device means "deleted".
        survey = self._survey
        survey.folders = survey.walk()
        git = [str(self.home / "git"), *self._repository.start(config)] if self._repository else []
        self._mount(folder, git)
        self._hide_secrets()
        self._probe()
        survey.opened = time.clock_gettime_ns(_CLOCK_OF_FILES)
        record = {"version": 1, "folder": str(folder), "opened": survey.opened}
        record |= {"protected": protected, "programs": programs, "revealed": revealed}
        (self.home / "view.draft").write_text(json.dumps(record | {"folders": survey.folders}))
        (self.home / "view.draft").rename(self.home / "view.json")

    def resume(self) -> None:
        record = json.loads((self.home / "view.json").read_text())
        folder = Path(record["folder"])
        self._learn(folder, record["protected"], record["programs"], record["revealed"])
        self._survey.walk()
        self._survey.opened, self._survey.folders = record["opened"], record["folders"]
        self._mount(folder, [])

    def _learn(
        self, folder: Path, protected: Sequence[str], programs: list[str], revealed: Sequence[str]
    ) -> dict[str, str]:
        rules = Rules(folder, revealed)
        for pattern in protected:
            rules.protect_pattern(Path(pattern), "narrows")
        for place in programs:
            rules.protect_place(Path(place), "narrows or a shell")
        self._host = self._resources.enter_context(closing(Tree(folder)))
        # A recovered view has the repository that it started with, or none.
        wanted = (self.home / "git").exists() or not (self.home / "view.json").exists()
        found = find(folder) if wanted else None
        self._orphaned = found is None and (self.home / "git").exists()
        self._survey = Survey(folder, self._host, rules, self._watch, found is not None)
        if found is None:
            return learn_config(rules, folder)
        own, common, algorithm = found
        self._host.scratch = ".git"
        private = Private(Git(folder), own, common, self.home, rules)
        self._resources.callback(private.tree.close)
        self._repository = Repository(
            self.home.name, private, algorithm, self._survey.secrets, self._shelf, self._watch
        )
        return self._repository.learn()

    def _mount(self, folder: Path, git: Sequence[Path | str]) -> None:
        namespace, keep = self._namespace, self._resources.enter_context
        layer, work = self.home / "layer", self.home / "work"
        work.mkdir(exist_ok=True)
        namespace.overlay(folder, layer, work, *git)
        self._layers = Layers(
            self._host,
            keep(closing(Tree(layer))),
            keep(closing(Tree(namespace.inside(folder)))),
            partial(namespace.ask, "refresh", folder),
        )
        agreed = keep(closing(Agreed(self.home / "agreed")))
        self._mirror = Mirror(
            self.home.name, self._layers, self._survey, agreed, self._shelf, self._watch
        )

    def _hide_secrets(self) -> None:
        for path in self._survey.secrets:
            try:
                self._layers.view.unlink(path)
            except OSError as error:
                if os.access(self._survey.folder / path, os.R_OK):
                    raise Refused(
                        "workspace.secret",
                        f"The secret file {path} cannot be hidden: {error.strerror}.",
                        "Make its folder yours and writable, or move the file out of the project.",
                    ) from error

    def _probe(self) -> None:
        """Before Linux 6.5, a write through an overlay raises no event in its layer."""
        name, writes = ".narrows-probe", self._mirror.writes
        with self._layers.view.folder("") as root:
            probe = os.open(name, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=root)
            self._watch.drain()
            writes.paths.discard(name)
            os.write(probe, b"?")
            self._watch.drain()
            writes.blind |= name not in writes.paths
            os.close(probe)
            os.unlink(name, dir_fd=root)

    @property
    def stuck(self) -> bool:
        in_git = self._repository.stuck if self._repository else self._orphaned
        return bool(self._mirror.stuck) or in_git

    @property
    def wants_retry(self) -> bool:
        return self.stuck or self._layers.doubtful

    def sync(self, *, retry: bool = False, reviewed: bool = False) -> None:
        if retry:
            self._layers.refresh_again()
            self._mirror.writes.paths |= self._mirror.stuck
        if reviewed:
            self._mirror.undo_discarded()
        if self._repository:
            self._repository.learn_edits()
            if reviewed:
                self._repository.undo_discarded()
        self._mirror.sync()
        if self._repository:
            self._repository.sync(thorough=reviewed or (retry and self._repository.stuck))

    def finish(self) -> None:
        """Look at everything once more. No sandbox is running."""
        self.sync()
        self._mirror.sync(thorough=True)
        if self._mirror.stuck:
            make_readable(self.home / "layer")
            self._mirror.sync(thorough=True)
        if self._repository:
            self._repository.sync(thorough=True, last=True)

    def close(self) -> None:
        self._resources.close()


def make_readable(top: Path) -> None:
    """A sandbox can take away its own permission to read what it wrote, and that is ours too."""
    ahead = [str(top)]
    while ahead:
        path = ahead.pop()
        with suppress(OSError):
            mode = os.lstat(path).st_mode
            needed = {stat.S_IFDIR: 0o700, stat.S_IFREG: 0o400}.get(stat.S_IFMT(mode), 0)
            if mode & needed != needed:
                os.chmod(path, stat.S_IMODE(mode) | needed)
            if stat.S_ISDIR(mode):
                ahead += (f"{path}/{name}" for name in os.listdir(path))
