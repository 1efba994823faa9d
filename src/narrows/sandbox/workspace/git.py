"""The host's git, run only on the host's own repository."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import BinaryIO

from narrows.sandbox.workspace.rules import Rules

_RUN_NOTHING = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "protocol.allow=never")
_PASSED_ON = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")
_COMMAND_KEY = re.compile(
    r"(alias|pager)\..*|.*\.(fsmonitor|\w*editor|pager|askpass|\w*command|cmd|program|helper|clean"
    r"|smudge|process|textconv|external|driver|difffilter|gitproxy|uploadpack|receivepack)"
)
_PATH_KEY = re.compile(r"include\.path|includeif\..*\.path|core\.hookspath|init\.templatedir")
_HOOKS = "pre-* post-* *-msg reference-transaction push-to-checkout sendemail-validate"


class GitFailed(OSError):
    pass


def _run(
    folder: Path, arguments: list[str], feed: bytes | BinaryIO = b"", index: Path | None = None
) -> bytes:
    environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    environment |= {"GIT_NO_REPLACE_OBJECTS": "1", "GIT_LITERAL_PATHSPECS": "1"}
    if index:
        environment["GIT_INDEX_FILE"] = str(index)
    # I0: from `folder`, an entry such as ./bin would lead to a file that a task can write.
    search = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    done = subprocess.run(
        [shutil.which("git", path=search) or "git", *arguments],
        cwd=folder,
        env=environment,
        capture_output=True,
        start_new_session=True,
        input=feed if isinstance(feed, bytes) else None,
        stdin=None if isinstance(feed, bytes) else feed,
    )
    if done.returncode:
        raise GitFailed(done.stderr.decode(errors="replace").strip())
    return done.stdout


class Git:
    """The repository whose working tree is `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __call__(
        self, *arguments: str, feed: bytes | BinaryIO = b"", index: Path | None = None
    ) -> str:
        options = ["--git-dir=.git", "--work-tree=."]
        for setting in (*_RUN_NOTHING, *(["core.splitIndex=false"] if index else [])):
            options += ["-c", setting]
        return os.fsdecode(_run(self.folder, [*options, *arguments], feed, index))

    def ask(self, *arguments: str) -> str | None:
        """A one-line answer, or None where git says no."""
        try:
            return self(*arguments).removesuffix("\n")
        except GitFailed:
            return None

    def value(self, name: str) -> str | None:
        """An object name, or for a HEAD that is on a branch, "ref: " and that branch."""
        if name == "HEAD" and (branch := self.ask("symbolic-ref", "-q", "HEAD")):
            return f"ref: {branch}"
        return self.resolve(name)

    def resolve(self, name: str) -> str | None:
        return self.ask("rev-parse", "-q", "--verify", "--end-of-options", name)

    def move(self, name: str, old: str | None, new: str | None) -> None:
        """Set a ref. Git refuses unless it still has the value `old`."""
        note = ("-m", "narrows: from the sandbox")
        if new is None:
            self("update-ref", *note, "--no-deref", "-d", name, old or "")
        elif new.startswith("ref: "):
            self("symbolic-ref", *note, name, new.removeprefix("ref: "))
        else:
            check = [] if old and old.startswith("ref: ") else [old or ""]
            self("update-ref", *note, "--no-deref", name, new, *check)

    def changes(self, *arguments: str, feed: bytes = b"") -> list[tuple[str, str, str]]:
        """Path, new mode and new object of each change that `git diff-tree` finds."""
        options = ("-r", "-z", "-c", "--raw", "--root", "--no-commit-id", "--no-renames")
        fields = self("diff-tree", *options, *arguments, feed=feed).split("\0")
        found = []
        for summary, path in zip(fields[::2], fields[1::2], strict=False):
            *modes_then_objects, _ = summary.split()
            mode = modes_then_objects[len(modes_then_objects) // 2 - 1]
            found.append((path, mode, modes_then_objects[-1]))
        return found

    def empty_tree(self) -> str:
        return self("hash-object", "-t", "tree", "--stdin").strip()


def learn_config(rules: Rules, folder: Path) -> dict[str, str]:
    """Protect each file that git, run in `folder`, would read as config or start as a command."""
    top = next((place for place in (folder, *folder.parents) if (place / ".git").exists()), folder)
    try:
        listing = _run(top, ["--git-dir=.git", "config", "--list", "--show-origin", "-z"])
    except (GitFailed, FileNotFoundError):
        return {}  # The host's git cannot run here either.
    fields = os.fsdecode(listing).split("\0")
    settings, origins = {}, set()
    for origin, setting in zip(fields[::2], fields[1::2], strict=False):
        key, _, value = setting.partition("\n")
        settings[key] = value
        source = top / origin.removeprefix("file:")
        origins.add(source)
        if _PATH_KEY.fullmatch(key):
            start = source.parent if key.startswith("include") else top
            place = start / os.path.expanduser(value)
            rules.protect(place, "git")
            if place == top:
                for hook in _HOOKS.split():
                    rules.protect_pattern(top / hook, "git")
        elif _COMMAND_KEY.fullmatch(key):
            for word in re.findall(r"[^\s'\";&|()<>!=]+", value):
                place = top / os.path.expanduser(word)
                if os.path.isfile(place) or ("/" in word and not os.path.isdir(place)):
                    rules.protect_place(place, "git")
    for source in origins:
        rules.protect_place(source, "git")
    return settings
