"""Changes that wait for review. Each is one file: a line of JSON, then the content."""

import hashlib
import io
import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

from narrows.sandbox.workspace.tree import Stamp, Tree

Kind = Literal["file", "link", "folder", "removal", "ref", "stash"]


class Held(msgspec.Struct, frozen=True):
    kind: Kind
    folder: str
    path: str  # Beneath `folder`, or the name of a ref.
    group: str  # What it is listed under, and accepted or discarded with.
    reason: str
    mode: int = 0
    old: str | None = None  # The values of a ref.
    new: str | None = None
    version: Literal[1] = 1


class Shelf:
    """The held changes of a project. A record is never rewritten, so its name pins its content."""

    def __init__(self, state: Path) -> None:
        self.folder = state / "held"
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._replaced = state / "replaced"

    def add(self, view: str, held: Held, content: BinaryIO | str = "") -> str:
        name = f"{view}.{time.time_ns()}"
        draft = self.folder.parent / f"draft.{name}"
        source = io.BytesIO(os.fsencode(content)) if isinstance(content, str) else content
        try:
            with draft.open("xb") as file:
                # The standard encoder, because a file name need not be Unicode.
                file.write(json.dumps(msgspec.structs.asdict(held)).encode() + b"\n")
                shutil.copyfileobj(source, file)
            draft.rename(self.folder / name)
        finally:
            draft.unlink(missing_ok=True)
        return name

    def names(self) -> list[str]:
        return sorted(os.listdir(self.folder))

    def has(self, name: str) -> bool:
        return (self.folder / name).exists()

    @contextmanager
    def open(self, name: str) -> Iterator[tuple[Held, BinaryIO]]:
        with (self.folder / name).open("rb") as file:
            yield Held(**json.loads(file.readline())), file

    def drop(self, name: str | None) -> None:
        if name:
            (self.folder / name).unlink(missing_ok=True)

    def keep_replaced(self, folder: Path, tree: Tree, path: str, stamp: Stamp) -> None:
        """Save the host's version of a file, which is about to give way to the sandbox's."""
        copy = self._replaced / hashlib.sha256(os.fsencode(folder / path)).hexdigest()[:16]
        copy.mkdir(parents=True, exist_ok=True)
        with tree.content(path, stamp) as content:
            if not isinstance(content, str):
                with (copy / Path(path).name).open("wb") as file:
                    shutil.copyfileobj(content, file)
