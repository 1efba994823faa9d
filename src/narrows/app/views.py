"""The guarded view of its folders that all the sandboxes of one task tree share."""

import asyncio
import os
import sys
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

from narrows.contract.bundle import Bundle, Sandbox
from narrows.contract.manifest import Server
from narrows.contract.task import Task
from narrows.sandbox import agent
from narrows.sandbox.workspace import Workspace, state_dir

Key = tuple[str, frozenset[Path], frozenset[Path], frozenset[str]]


class Views:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._open: dict[Key, asyncio.Task[Workspace]] = {}
        self._users: Counter[Key] = Counter()

    @asynccontextmanager
    async def of(self, bundle: Bundle, task: Task | None) -> AsyncIterator[Workspace]:
        """It closes with its last user. A bundle that names other folders gets another."""
        folders, protected = frozenset(guarded(bundle, task)), frozenset(_protected(bundle))
        shown = frozenset(os.path.join(bundle.folder, n) for n in _sandbox(bundle, task).reveal)
        key = task.root if task else os.urandom(8).hex(), folders, protected, shown
        if key not in self._open:
            _import_nothing_from(folders)
            state = state_dir(self._home, Path(bundle.folder))
            opening = asyncio.to_thread(
                Workspace.open, folders, state, protected=protected, revealed=shown
            )
            self._open[key] = asyncio.create_task(opening)
        self._users[key] += 1
        try:
            yield await asyncio.shield(self._open[key])
        finally:
            self._users[key] -= 1
            if not self._users[key]:
                del self._users[key]
                await asyncio.shield(_close(self._open.pop(key)))


def guarded(bundle: Bundle, task: Task | None) -> Iterator[Path]:
    """What the tree can write, and what it can read of the project, whose secrets are hidden."""
    project = Path(bundle.folder)
    confined = [each for each in bundle.servers.values() if each.sandbox != "none"]
    mounters: list[Server | Sandbox] = [*confined, _sandbox(bundle, task)]
    for terms in mounters:
        yield from (project / path for path in terms.write)
        for path in (project / path for path in terms.read):
            if project.is_relative_to(path):
                yield project
            elif path.is_relative_to(project) and path.is_dir():
                yield path


def _sandbox(bundle: Bundle, task: Task | None) -> Sandbox:
    return bundle.sandboxes.get(task.grants[0], Sandbox()) if task and task.reads else Sandbox()


def _protected(bundle: Bundle) -> Iterator[Path]:
    """What the host reads or runs for the kernel: a change to it waits for review."""
    project = Path(bundle.folder)
    yield from agent.own_folders()
    yield from (project / name for name in bundle.inputs)
    for server in bundle.servers.values():
        if server.sandbox == "none":
            words = (server.code, *server.command)
            yield from (project / word for word in words if os.path.isfile(project / word))


def _import_nothing_from(folders: Iterable[Path]) -> None:
    """I0: PYTHONPATH, or an editable install, may lead into one, and the kernel imports lazily."""
    for folder in map(Path.resolve, folders):
        protected = [each for each in agent.own_folders() if folder in each.parents]
        for place in list(sys.path):
            within = Path(place).resolve().is_relative_to
            if within(folder) and not any(map(within, protected)):
                sys.path.remove(place)


async def _close(opening: asyncio.Task[Workspace]) -> None:
    await asyncio.wait([opening])
    if not opening.exception():
        await asyncio.to_thread(opening.result().close)
