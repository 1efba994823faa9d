"""What each side held at a path when the two last agreed. It outlives a crash."""

import json
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from narrows.sandbox.workspace.tree import Stamp

THROUGH = Stamp(0)  # The layer has nothing at this path, so the host's file shows through.
UNSEEN = Stamp(1)  # Equal to no real version.


class Pair(NamedTuple):
    layer: Stamp | None
    host: Stamp | None
    held: str | None = None  # The record that keeps the layer's version for review.
    by_host: bool = False  # The host wrote its version while the view was open.


class Agreed:
    """A journal of pairs. The last line about a path counts."""

    def __init__(self, journal: Path) -> None:
        self.pairs: dict[str, Pair] = {}
        self.children: dict[str, set[str]] = defaultdict(set)
        self._journal = journal.open("a+", buffering=1)
        self._journal.seek(0)
        for line in self._journal:
            with suppress(ValueError):  # A crash may cut the last line short.
                path, layer, host, *rest = json.loads(line)
                self._index(path, Pair(layer and Stamp(*layer), host and Stamp(*host), *rest))
        self._journal.write("\n")

    def note(self, path: str, pair: Pair) -> None:
        if self.pairs.get(path) != pair:
            self._journal.write(json.dumps([path, *pair]) + "\n")
            self._index(path, pair)

    def _index(self, path: str, pair: Pair) -> None:
        self.pairs[path] = pair
        parent, _, name = path.rpartition("/")
        self.children[parent].add(name)

    def close(self) -> None:
        self._journal.close()
