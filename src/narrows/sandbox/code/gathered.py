"""The code of one server while it is being gathered: shared where it lies, or copied."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from narrows.contract.refusal import Refused
from narrows.sandbox import mounts
from narrows.sandbox.spec import INSIDE

# Copies appear here, under their original path. At that path itself they would be unsafe: a task
# can rename a folder away from under a mount.
COPIES = f"{INSIDE}/code"
_PROJECT = ("pyproject.toml", "setup.py")


def unpinnable(reason: str, remedy: str) -> Refused:
    return Refused("code.unpinnable", reason, remedy)


class Gathered:
    def __init__(self, project: Path, writable: Sequence[Path], state: Path, stage: Path) -> None:
        self.project, self.state, self.stage = project, state, stage
        self.writable = [folder.resolve() for folder in (project, *writable)]
        self.shared: dict[Path, bool] = {}  # mounted in place; whether it is digested
        self.replaced: list[Path] = []  # files of shared folders that a copy covers
        self.links: dict[str, str] = {}
        self.env: dict[str, str] = {}

    def in_reach(self, path: Path) -> bool:
        """Whether a task could write to this path, or to something in it."""
        return any(path.is_relative_to(each) or each.is_relative_to(path) for each in self.writable)

    def real(self, name: Path | str) -> Path:
        """Where a path leads. A link that a task could have planted may not lead out of reach."""
        path = self.project / name
        real = path.resolve()
        planted = [link for link in mounts.links_to(path) if self.in_reach(Path(link))]
        if planted and not self.in_reach(real) and not mounts.in_system(str(real)):
            raise unpinnable(
                f"The link {planted[0]}, which a task can write, leads out to {real}.",
                "If that is the server's code, name it by its real path.",
            )
        return real

    def share(self, path: Path, *, digested: bool = True) -> str:
        """Show the sandbox all of a file or folder. Return its path there."""
        real = self.real(path)
        if not real.is_relative_to(self.state / "code"):
            mounts.exposable(str(real), str(self.state))
        if self.in_reach(real):
            return self.copy(real)
        self.shared[real] = digested or self.shared.get(real, False)
        self.link(path)
        return str(real)

    def link(self, path: Path) -> None:
        """Let a path lead, in the sandbox, where it leads on the host."""
        links = mounts.links_to(path).items()
        self.links |= {link: target for link, target in links if not self.in_reach(Path(link))}

    def copy(self, path: Path, *, as_link: bool = False) -> str:
        self._copy(path, as_link)
        return f"{COPIES}{path}"

    def outermost(self) -> list[Path]:
        return mounts.outermost(self.shared)

    def digested(self) -> list[Path]:
        return mounts.outermost(path for path, digested in self.shared.items() if digested)

    def sources(
        self, folder: Path, suffixes: tuple[str, ...], *, deep: bool = True, installed: bool = False
    ) -> str:
        """Copy the source files of a folder, and none of the data that lies beside them.

        Only a Python package is copied with its data. Unless `deep`, a folder that has no source
        file of its own is not searched: a lone script may lie anywhere. Where all is `installed`,
        a namespace package needs no `__init__.py`, and setuptools may have put a link for a file.
        """
        if (folder / "__init__.py").is_file() and not self._holds_work(folder):
            suffixes = ("",)
        # Beside a project's own settings, a folder may as well hold data as be a package.
        namespaces = installed and not (self._holds_work(folder) or _holds(folder, _PROJECT))
        for entry in folder.iterdir():
            if entry.name.startswith(".") or entry.name in ("__pycache__", "node_modules"):
                continue
            if entry.is_symlink() or entry.is_file():
                if entry.name.endswith(suffixes):
                    self._copy(entry)
                    real = entry.resolve()
                    if installed and real.name == entry.name and self.in_reach(real):
                        self._copy(real if real.is_file() else entry)
            elif entry != self.state and _holds(entry, ("",) if deep else suffixes):
                whole = namespaces and _holds(entry, (".py",)) and not self._holds_work(entry)
                self.sources(entry, ("",) if whole else suffixes, deep=deep, installed=namespaces)
        return f"{COPIES}{folder}"

    def staged(self, path: Path) -> Path:
        return self.stage / path.relative_to("/")

    def replace(self, path: Path, text: str) -> None:
        """Give the sandbox another text for a file of a folder that was shared."""
        self.staged(path).parent.mkdir(parents=True, exist_ok=True)
        self.staged(path).unlink(missing_ok=True)
        self.staged(path).write_text(text)
        if not self.in_reach(path):
            self.replaced.append(path)

    def _holds_work(self, folder: Path) -> bool:
        return any(each.is_relative_to(folder) for each in (*self.writable, Path.home()))

    def _copy(self, path: Path, as_link: bool = False) -> None:
        copy = self.staged(path)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if as_link or path.is_symlink():
            # Never followed, and never left leading back to what a task can write.
            real = path.resolve()
            if not copy.is_symlink():
                copy.symlink_to(f"{COPIES}{real}" if self.in_reach(real) else real)
        elif path.is_dir():
            copy.mkdir(exist_ok=True)
            for entry in path.iterdir():
                self._copy(entry)
        elif path.is_file() and not os.path.lexists(copy):
            shutil.copy2(path, copy)


def _holds(folder: Path, suffixes: tuple[str, ...]) -> bool:
    try:
        names = os.listdir(folder)
    except (NotADirectoryError, PermissionError):
        return False
    return "pyvenv.cfg" not in names and any(name.endswith(suffixes) for name in names)
