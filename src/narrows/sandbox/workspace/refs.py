"""Carries branches, tags and HEAD between the view's repository and the host's."""

import os
import re

from narrows.sandbox.workspace.git import GitFailed
from narrows.sandbox.workspace.gitdata import OBJECT, read_refs, read_text
from narrows.sandbox.workspace.held import Held, Kind, Shelf
from narrows.sandbox.workspace.mirror import CONFLICT
from narrows.sandbox.workspace.private import Private

# Some shell prompts expand the name of a branch.
_ORDINARY = re.compile(r"(?:ref: )?refs/(?:heads|tags)/\w[\w./+@#=,-]*|HEAD")
_STAYS_ON_ITS_SIDE = re.compile(r"refs/(?:stash$|narrows/|bisect/|rewritten/|worktree/|original/)")


class Refs:
    def __init__(self, name: str, private: Private, shelf: Shelf) -> None:
        self._name, self._private, self._shelf = name, private, shelf
        self._git = private.git
        notes = private.notes
        self._agreed: dict[str, str | None] = notes.setdefault("refs", {})
        self._held: dict[str, list[str | None]] = notes.setdefault("held", {})  # Value, record.
        self._made: list[str] = notes.setdefault("made", [])  # Commits and tags of this sandbox.

    @property
    def holding(self) -> bool:
        """Whether the sandbox is on commits that the host does not have."""
        head = read_text(self._private.tree, "HEAD").strip().removeprefix("ref: ")
        return "HEAD" in self._held or head in self._held

    def start(self) -> None:
        host = self._on_host()
        self._agreed.update(host)
        self._private.write("HEAD", os.fsencode(f"{host.pop('HEAD')}\n"))
        self._private.write("packed-refs", os.fsencode("".join(f"{host[n]} {n}\n" for n in host)))

    def _on_host(self) -> dict[str, str]:
        lines = self._git("for-each-ref", "--format=%(refname) %(objectname)").split("\n")[:-1]
        refs = dict(line.split(" ") for line in lines if not _STAYS_ON_ITS_SIDE.match(line))
        refs.pop("refs/stash", None)
        return refs | {"HEAD": self._git.value("HEAD") or ""}

    def sync(self) -> None:
        view, host = read_refs(self._private.tree), self._on_host()
        if "HEAD" not in view:
            return  # The sandbox has wrecked its repository, which asks nothing of the host's.
        names = {n for n in (*view, *host, *self._agreed) if not _STAYS_ON_ITS_SIDE.match(n)}
        failure = None
        # New values before removals, so that a renamed branch is never without its commits.
        for name in sorted(names, key=lambda n: (n not in view, n == "HEAD", n)):
            try:
                self._reconcile(name, view.get(name), host)
            except OSError as error:
                failure = error
        if failure:
            raise failure

    def _reconcile(self, name: str, mine: str | None, host: dict[str, str]) -> None:
        theirs, last = host.get(name), self._agreed.get(name)
        held_value, record = self._held.get(name, (None, None))
        waiting = record is not None and held_value == mine
        if mine == theirs:
            self._release(name)
        elif mine == last or name.startswith("refs/remotes/"):
            self._release(name)
            if theirs == last:
                return
            self._pull(name, mine, theirs)
        elif waiting and record and not self._shelf.has(record):  # It was discarded.
            self._pull(name, mine, theirs)
            del self._held[name]
        elif theirs != last:
            if mine and not mine.startswith("ref: "):
                self._check(mine, host)
                self._release(name)
                self._shelve("ref", name, last, mine, CONFLICT)
            self._pull(name, mine, theirs)
            self._held.pop(name, None)
        elif waiting and not (name == "HEAD" and mine and mine.startswith("ref: ")):
            return
        elif reason := self._objection(name, mine, host):
            if not waiting:
                self._release(name)
                self._held[name] = [mine, self._shelve("ref", name, theirs, mine, reason)]
            return
        else:
            self._git.move(name, theirs, mine)
            self._release(name)
            theirs = mine
            host.pop(name, None)
            host.update({name: mine} if mine else {})
        self._agreed[name] = theirs

    def _check(self, value: str, host: dict[str, str]) -> list[str]:
        """Fetch what `value` needs, make sure that it is all there, and list its new commits."""
        self._private.fetch()
        self._git("rev-list", "--objects", "--quiet", "--stdin", feed=_beyond(value, host))
        return self._git("rev-list", "--stdin", feed=_beyond(value, host)).split()

    def _objection(self, name: str, mine: str | None, host: dict[str, str]) -> str | None:
        theirs = host.get(name)
        if mine and mine.startswith("ref: "):
            branch = mine.removeprefix("ref: ")
            if branch in self._held and branch not in host:
                return "it switches to a branch that is held"
            return None if branch in host or _ORDINARY.fullmatch(mine) else "its name is unusual"
        commits = self._check(mine, host) if mine else []
        if not _ORDINARY.fullmatch(name):
            return "it is no ordinary branch or tag"
        if theirs and name != "HEAD":
            others = host | {name: mine or "", "HEAD": ""}
            dropped = self._git("rev-list", "--stdin", feed=_beyond(theirs, others)).split()
            if name.startswith("refs/tags/"):
                dropped.append(theirs)
            if not set(dropped) <= set(self._made):
                return "it drops commits or a tag that the host had"
        if mine is None:
            return None
        if self._git.resolve(f"{mine}^{{commit}}") is None:
            return "it names no commit"
        changes = self._git.changes("--stdin", feed="".join(f"{c}\n" for c in commits).encode())
        if not name.startswith("refs/tags/"):  # A branch may also jump to commits that exist.
            start = theirs if theirs and name != "HEAD" else self._git.resolve("HEAD")
            changes += self._git.changes(start or self._git.empty_tree(), mine)
        for change in dict.fromkeys(changes):
            if self._private.needs_review(*change):
                return f"its commits change {change[0]}"
        self._made += commits
        if name.startswith("refs/tags/") and mine not in host.values():
            self._made.append(mine)
        return None

    def _pull(self, name: str, mine: str | None, theirs: str | None) -> None:
        private = self._private
        with private.locked(name):
            loose = read_text(private.tree, name).strip()
            if loose and loose != mine:
                raise GitFailed(f"{name} has just moved")
            if theirs:
                private.write(name, os.fsencode(f"{theirs}\n"))
                return
            with private.locked("packed-refs"):
                line = rf"^{OBJECT} {re.escape(name)}\n(?:\^{OBJECT}\n)?"
                packed = re.sub(line, "", read_text(private.tree, "packed-refs"), flags=re.M)
                private.write("packed-refs", os.fsencode(packed))
            private.tree.unlink(name)

    def keep_stashes(self) -> None:
        """The view's repository is about to go, and a stash is work too."""
        log = read_text(self._private.tree, "logs/refs/stash")
        for value in re.findall(rf"^{OBJECT} ({OBJECT}) ", log, re.M):
            if value not in self._made:
                self._check(value, self._on_host())
                self._shelve("stash", f"stash {value[:12]}", None, value, "it was left stashed")
                self._made.append(value)

    def _shelve(self, kind: Kind, name: str, old: str | None, new: str | None, reason: str) -> str:
        group = new.removeprefix("ref: ") if new and new.startswith("ref: ") else name
        held = Held(kind, str(self._git.folder), name, group, reason, old=old, new=new)
        record = self._shelf.add(self._name, held)
        if new and not new.startswith("ref: "):
            self._git("update-ref", keeper(record), new)
        return record

    def _release(self, name: str) -> None:
        if record := self._held.pop(name, (None, None))[1]:
            self._shelf.drop(record)
            self._git("update-ref", "-d", keeper(record))


def keeper(record: str) -> str:
    """The ref that saves held commits from git's garbage collection."""
    return f"refs/narrows/held/{record}"


def _beyond(value: str, known: dict[str, str]) -> bytes:
    """Input for `git rev-list`: what `value` reaches and `known` does not."""
    tips = {tip for tip in known.values() if tip and not tip.startswith("ref: ")}
    return "".join([f"{value}\n", *(f"^{tip}\n" for tip in tips)]).encode()
