"""The config, hooks and other small files of the view's repository."""

import io
import os
import re
import stat
from pathlib import Path

from narrows.sandbox.workspace.held import Held, Shelf
from narrows.sandbox.workspace.private import Private
from narrows.sandbox.workspace.tree import Stamp

_REVIEWED = ("config", "info/attributes", "info/exclude")  # And every hook.
_COPIED = ("shallow", "info/sparse-checkout")
# The host's unfinished merge can be finished in the sandbox, which removes these.
_UNFINISHED = ("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "CHERRY_PICK_HEAD", "REVERT_HEAD")

_IDENTITY = "[include]\n\tpath = identity\n"
_CREDENTIAL_IN_URL = re.compile(r"(?<=://)[^/\s]*:[^/\s]*@|(?:(?<=http://)|(?<=https://))[^/\s]*@")
_NOT_FOR_THE_VIEW = re.compile(
    r"^[ \t]*(?:extraheader|helper|[\w-]*(?:pass|password|token|secret|key)"  # Credentials,
    r"|worktree|worktreeconfig|refstorage|bare|splitindex|fsmonitor)"  # and the host's layout.
    r"[ \t]*=(?:.*\\\n)*.*\n?",
    re.I | re.M,
)

Version = list[str] | None  # Text and mode.


class Settings:
    def __init__(self, name: str, private: Private, shelf: Shelf) -> None:
        self._name, self._private, self._shelf = name, private, shelf
        # For each file: the view's version, the host's, and the record that holds the view's.
        self._agreed = private.notes.setdefault("files", {})

    def start(self, config: dict[str, str]) -> None:
        """The sandbox has no home folder, so it gets the user's name here."""
        lines = ["[user]"]
        for key in ("name", "email"):
            if value := config.get(f"user.{key}"):
                escaped = re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", " ")
                lines.append(f'\t{key} = "{escaped}"')
        self._private.write("identity", os.fsencode("\n".join(lines) + "\n"))
        self.sync()

    def sync(self) -> None:
        private = self._private
        hooks = {*private.tree.names("hooks"), *(p.name for p in private.common.glob("hooks/*"))}
        names = {f"hooks/{hook}" for hook in hooks if not hook.endswith(".sample")}
        for name in names.union(_REVIEWED, _COPIED, _UNFINISHED, self._agreed):
            self._reconcile(name)

    def _reconcile(self, name: str) -> None:
        private = self._private
        source = (private.own if name in _UNFINISHED else private.common) / name
        mine, theirs = self._in_view(name), _on_host(source)
        last_mine, last_theirs, record = self._agreed.get(name, (None, None, None))
        discarded = record and not self._shelf.has(record)
        if mine != last_mine and name in _UNFINISHED:
            if mine is None and theirs == last_theirs:
                source.unlink(missing_ok=True)
                theirs = last_theirs = None
        elif mine != last_mine and name not in _COPIED:
            self._shelf.drop(record)
            record, discarded = self._hold(name, mine, last_theirs, theirs), False
        if theirs != last_theirs or discarded:
            mine, record = _for_the_view(name, theirs), None
            if mine:
                private.write(name, os.fsencode(mine[0]), Stamp(int(mine[1], 8)))
            else:
                private.tree.unlink(name)
        self._agreed[name] = mine, theirs, record

    def _in_view(self, name: str) -> Version:
        tree = self._private.tree
        found = tree.stamp(name)
        if found and stat.S_ISLNK(found.mode):
            return [tree.target(name), "120000"]
        content = tree.read(name)
        return None if found is None or content is None else _version(content, found.mode)

    def _hold(self, name: str, mine: Version, last: Version, theirs: Version) -> str | None:
        given = _for_the_view(name, last)
        if mine == given or (mine is None and name == "config"):
            return None
        place = (str(self._private.common), name, name, "git may run it")
        if mine is None:
            return self._shelf.add(self._name, Held("removal", *place))
        text, mode = mine[0], int(mine[1], 8)
        if stat.S_ISLNK(mode):
            return self._shelf.add(self._name, Held("link", *place, mode), text)
        if name == "config" and given and theirs:
            text = self._merge(theirs[0], given[0], text)
            mode = stat.S_IFREG | (self._private.common / name).stat().st_mode
        return self._shelf.add(
            self._name, Held("file", *place, mode), io.BytesIO(os.fsencode(text))
        )

    def _merge(self, *texts: str) -> str:
        """The sandbox's edit, made to the host's config, which keeps its credentials."""
        files = [self._private.home / f"config.{number}" for number in range(3)]
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(os.fsencode(text.replace(_IDENTITY, "").replace("\0", "")))
        return self._private.git("merge-file", "-p", "--union", *map(str, files))


def _version(content: bytes, mode: int) -> Version:
    return [os.fsdecode(content), "100755" if mode & 0o100 else "100644"]


def _on_host(path: Path) -> Version:
    return _version(path.read_bytes(), path.stat().st_mode) if path.is_file() else None


def _for_the_view(name: str, version: Version) -> Version:
    if version is None or name != "config":
        return version
    return [_IDENTITY + _CREDENTIAL_IN_URL.sub("", _NOT_FOR_THE_VIEW.sub("", version[0])), "100644"]
