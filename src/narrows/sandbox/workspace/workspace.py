"""The views of one task tree: opening them, keeping them in step, and recovering after a crash."""

import asyncio
import fcntl
import hashlib
import logging
import os
import secrets
import select
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Self

from narrows.contract.refusal import Refused
from narrows.sandbox.workspace.held import Shelf
from narrows.sandbox.workspace.namespace import Namespace
from narrows.sandbox.workspace.review import pending
from narrows.sandbox.workspace.tree import Tree
from narrows.sandbox.workspace.view import View, lock, make_readable
from narrows.sandbox.workspace.watch import Watch
from narrows.wire.visible import visible

logger = logging.getLogger(__name__)

_LULL = 0.05  # Seconds for which a change may wait, so that a short-lived file never crosses.
_RETRY = 1.0


def state_dir(home: Path, project: Path) -> Path:
    """Where the views and the held changes of a project are kept."""
    return home / "workspaces" / hashlib.sha256(os.fsencode(project.resolve())).hexdigest()[:16]


class Workspace:
    """After the command prefix `enter`, each folder's own path leads to its view."""

    enter: list[str]

    def __init__(self, state: Path) -> None:
        self._shelf = Shelf(state)
        self._resources = ExitStack()
        self._namespace = self._resources.enter_context(closing(Namespace()))
        self._watch = Watch()
        self._views: list[View] = []
        self._claims = ExitStack()
        self._busy = threading.Lock()
        self._closed = False
        self._behind = True
        self._reviews = self._watch.changes()
        self._events = select.poll()
        self._wake = os.eventfd(0)
        self._resources.callback(os.close, self._wake)
        self._follower = threading.Thread(target=self._follow, name="workspace", daemon=True)

    @classmethod
    def open(
        cls,
        folders: Iterable[Path],
        state: Path,
        *,
        protected: Iterable[Path] = (),
        revealed: Iterable[str] = (),
    ) -> Self:
        """`protected` adds paths or patterns whose changes are held for review.

        `revealed` matches secret files that stay readable, by full path or by path in their folder.
        """
        state = state.resolve()
        roots = _outermost(folders, state)
        patterns, names = [str(path.absolute()) for path in protected], list(map(str, revealed))
        recover(state)
        self = cls(state)
        try:
            for folder in roots:
                with _turn(state):
                    home = state / "views" / secrets.token_hex(8)
                    home.mkdir(mode=0o700)
                    view = self._claim(home)
                assert view
                view.start(folder, patterns, names)
            self.enter = self._namespace.enter()
            with closing(Tree(self._shelf.folder)) as tree, tree.folder("") as shelf:
                self._watch.add(self._reviews, "", shelf)
            self.sync()
        except BaseException as error:
            self._release(self._views)
            if isinstance(error, OSError):
                raise Refused(
                    "workspace.unavailable",
                    f"The guarded view of a writable folder failed: {error}.",
                    "Check that the folder and NARROWS_HOME are yours, and that the disk has room.",
                ) from error
            raise
        if self._watch.descriptor >= 0:
            self._events.register(self._watch.descriptor, select.POLLIN)
        self._follower.start()
        return self

    def _claim(self, home: Path) -> View | None:
        if (claim := lock(home)) is None:
            return None
        self._claims.callback(os.close, claim)
        view = View(home, self._shelf, self._watch, self._namespace)
        self._resources.callback(view.close)
        self._views.append(view)
        return view

    def inside(self, path: Path) -> str:
        """How this process reaches a path as it is after `enter`."""
        return self._namespace.inside(path)

    async def settle(self) -> None:
        """`sync` for an event loop. When nothing has changed it costs one system call."""
        # In this order: whoever takes events from the queue holds the lock until they are handled.
        if self._events.poll(0) or self._busy.locked() or self._behind:
            await asyncio.to_thread(self.sync)

    def sync(self, *, retry: bool = False) -> None:
        """Bring both sides up to date with every change that was made before this call."""
        with self._busy:
            if self._closed:
                return
            watch = self._watch
            self._behind = True
            watch.drain()
            due = retry or watch.blind
            for _ in range(3):  # Our own writes come back as events: leave none for the next call.
                if not (due or watch.pending):
                    break
                records, lost = self._reviews.take()
                reviewed = lost or not all(map(self._shelf.has, records))
                for view in self._views:
                    view.sync(retry=retry, reviewed=reviewed)
                due = retry = False
                watch.drain()
            self._behind = watch.pending or watch.blind

    def _follow(self) -> None:
        events, stop = select.poll(), select.poll()
        for descriptor in {self._wake, self._watch.descriptor} - {-1}:
            events.register(descriptor, select.POLLIN)
        stop.register(self._wake, select.POLLIN)
        cost, retried = 0.0, time.monotonic()
        while True:
            if not self._watch.pending:
                events.poll(_RETRY * 1000)
            if stop.poll(max(_LULL, min(cost, _RETRY)) * 1000):  # Leave time for the sandbox.
                return
            began = time.monotonic()
            wanted = any(view.wants_retry for view in self._views)
            retry = wanted and began - retried >= _RETRY
            retried = began if retry or not wanted else retried
            try:
                self.sync(retry=retry)
            except Exception:  # Whatever the sandbox has left, the rest of its work must cross.
                logger.exception("A writable folder is out of step")
                stop.poll(_RETRY * 1000)
            cost = time.monotonic() - began

    def held(self) -> list[str]:
        """The names of what these views have left for review, safe to print."""
        views = {view.home.name for view in self._views}
        return [visible(item.name) for item in pending(self._shelf) if item.view in views]

    def close(self) -> None:
        """Carry over what is left and remove the views. The sandboxes must have ended."""
        with self._busy:
            if self._closed:
                return
            self._closed = True
        os.eventfd_write(self._wake, 1)
        self._follower.join()
        self._finish()

    def _finish(self) -> None:
        finished = []
        try:
            self._watch.drain()
            for view in self._views:
                view.finish()
                if view.stuck:
                    logger.warning(
                        "Some work could not be carried over yet. It is in %s", view.home
                    )
                else:
                    finished.append(view)
        finally:
            self._release(finished)

    def _release(self, finished: list[View]) -> None:
        with self._claims:
            self._resources.close()
            # Closing inotify waits for the kernel to let go of every watch.
            threading.Thread(target=self._watch.close, daemon=True).start()
            for view in finished:
                _remove(view.home)


def recover(state: Path) -> None:
    """Finish each view whose process has died. What cannot be finished moves to `kept`."""
    with _turn(state):
        for home in (state / "views").iterdir():
            with suppress(FileNotFoundError):
                if (claim := lock(home)) is None:
                    continue
                os.close(claim)
                if not (home / "view.json").exists():
                    _remove(home)
                    continue
                _resume(state, home)
                if home.exists():
                    (state / "kept").mkdir(exist_ok=True)
                    home.rename(state / "kept" / home.name)


def _resume(state: Path, home: Path) -> None:
    workspace = Workspace(state)
    try:
        try:
            view = workspace._claim(home)
            assert view
            view.resume()
        except BaseException:
            workspace._release([])
            raise
        workspace._finish()
    except (OSError, ValueError):
        logger.exception("The work in %s could not be recovered", home)


@contextmanager
def _turn(state: Path) -> Iterator[None]:
    """One process at a time adds or recovers views, so a new one is never taken for a dead one."""
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    (state / "views").mkdir(exist_ok=True)
    with (state / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _remove(home: Path) -> None:
    (home / "view.json").unlink(missing_ok=True)  # First: half a layer would read as deletions.
    make_readable(home)
    with suppress(RecursionError):
        shutil.rmtree(home, ignore_errors=True)


def _outermost(folders: Iterable[Path], state: Path) -> list[Path]:
    roots: list[Path] = []
    for folder in sorted({folder.resolve() for folder in folders}):
        if not folder.is_dir():
            raise Refused(
                "workspace.folder",
                f"{folder} is not a folder, so it cannot be made writable.",
                "Create the folder, or correct `write` in narrows.toml.",
            )
        if state.is_relative_to(folder) or folder.is_relative_to(state):
            raise Refused(
                "workspace.folder",
                f"{folder} overlaps the state of narrows, so it cannot be writable.",
                "Name a smaller folder in `write`, or move NARROWS_HOME.",
            )
        if not any(folder.is_relative_to(root) for root in roots):
            roots.append(folder)
    return roots
