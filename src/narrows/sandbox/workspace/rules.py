"""Which paths of a folder the host may run, and which hold secrets."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

# Matched against every part of a path, in any case.
_RUN_BY = {
    "git": ".git .gitmodules .gitconfig .lfsconfig .githooks .husky .pre-commit-config.y*ml "
    "prek.toml lefthook*.y*ml lefthook*.toml lefthook*.json .lefthook* .hg .jj .sl .svn",
    "narrows": "narrows.toml",
    "an agent client": ".mcp.json .claude .claude.json .codex .cursor .gemini .qwen .windsurf "
    ".continue .roo .kilocode .kiro .amazonq .junie .opencode opencode.json opencode.jsonc "
    ".crush.json .aider.conf.yml .agents",
    "an editor": ".vscode *.code-workspace .idea .run .zed .fleet .helix .devcontainer "
    ".devcontainer.json .exrc .vimrc .lvimrc .nvimrc .nvim.lua .lazy.lua .dir-locals*.el "
    "*.sublime-project .gdbinit .lldbinit .rprofile",
    "a shell": ".envrc .envrc.* .direnv .autoenv* .rvmrc mise.toml mise.*.toml .mise* .config "
    ".bashrc .bash_profile .bash_login .bash_logout .profile .zshrc .zshenv .zprofile .zlogin",
}
_SECRET = (
    ".env .env.* .env~ .dev.vars .netrc .pgpass .pypirc .git-credentials .vault-token "
    "id_rsa id_dsa id_ecdsa id_ed25519"
)
_SECRET_FOLDERS = re.compile(r"(?:^|/)\.(?:ssh|aws|gnupg)/")
_INTERPRETER = re.compile(r"/bin/(?:python|pypy)[\d.t]*\Z")  # A virtual environment links to one.
_EXAMPLE = re.compile(r"\.(?:example|sample|template|dist|defaults)$", re.I)

# Hidden even before they exist, so that the sandbox has no moment in which to read them.
USUAL_SECRETS = (".env", ".env.local", ".env.development", ".env.production", ".env.test")


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)), re.I)


_NAMES = {runner: _any_of(names.split()) for runner, names in _RUN_BY.items()}


class Rules:
    def __init__(self, folder: Path, revealed: Iterable[str] = ()) -> None:
        self._folder = folder
        self._names = dict(_NAMES)
        self._places: dict[str, str] = {}  # Protected by where they are, with what lies beneath.
        self._parents: set[str] = set()
        self._secret_places: set[str] = set()
        self.secret_name = _any_of(_SECRET.split()).match
        self._revealed = [os.path.normpath(folder / pattern) for pattern in revealed]
        self.protect(folder / ".github/hooks", "an agent client")

    def protect(self, path: Path, runner: str, searched: set[Path] | None = None) -> None:
        """Protect what `path` leads to, every link on the way, and what links inside it lead to."""
        *links, end = _route(path)
        for place in filter(None, map(self._relative, [*links, end])):
            self._places[place] = runner
            self._parents.update(map(str, Path(place).parents))
        seen = searched if searched is not None else set()
        if end not in seen and end.name != ".git" and not self._folder.is_relative_to(end):
            seen.add(end)
            for link in _links_in(str(end)):
                self.protect(Path(link), runner, seen)

    def protect_place(self, path: Path, runner: str) -> None:
        """Like `protect`, but a path outside the folder is not searched for links."""
        if any(map(self._relative, _route(path))):
            self.protect(path, runner)

    def protect_pattern(self, pattern: Path, runner: str) -> None:
        fixed = next(path for path in (pattern, *pattern.parents) if not _is_pattern(path))
        if fixed != pattern and self._folder.is_relative_to(fixed.resolve()):
            self._names[f"{runner} ({pattern.name})"] = _any_of([pattern.name])
        self.protect_place(fixed, runner)
        self.protect_place(pattern, runner)  # A real name may look like a pattern.

    def learn_link(self, path: str) -> str | None:
        """Take account of a link on the host. Returns the secret file that it leads to, if any."""
        if path.endswith("/.github"):
            self.protect(self._folder / path / "hooks", "an agent client")
        if found := self._protected(path):
            self.protect(self._folder / path, found[1])
        if self.is_hidden(path) and (end := self._relative(_route(self._folder / path)[-1])):
            self._secret_places.add(end)
            return end
        return None

    def learn_head(self, path: str) -> None:
        """A folder with a file HEAD is a git repository, or is a few files short of one."""
        parent = (self._folder / path).parent
        if parent != self._folder and {"objects", "commondir"} & set(os.listdir(parent)):
            self.protect(parent, "git")
        for name in ("config", "commondir", "hooks", "objects"):
            self.protect(parent / name, "git")

    def is_secret(self, path: str) -> bool:
        name = path.rpartition("/")[2]
        if self.secret_name(name) and not _EXAMPLE.search(name):
            return True
        return path in self._secret_places or bool(_SECRET_FOLDERS.search(path))

    def is_hidden(self, path: str) -> bool:
        full = f"{self._folder}/{path}"
        return self.is_secret(path) and not any(
            full == pattern or fnmatch.fnmatchcase(full, pattern) for pattern in self._revealed
        )

    def objection(
        self, path: str, *, folder: bool = False, target: str | None = None
    ) -> tuple[str, str] | None:
        """Why a change at `path` needs review, after the path under which it is listed."""
        if found := self._protected(path):
            return found[0], f"{found[1]} may run it"
        if folder:
            return None
        name = path.rpartition("/")[2]
        if self.is_secret(path):
            return path, "it is a secret file"
        if name == "HEAD":
            return path, "git may take its folder for a repository, and run its config and hooks"
        if path in self._parents or name.lower() == ".github":
            return path, "it stands where a folder with protected files belongs"
        if target is not None and not self._is_plain_link(path, target):
            return path, "it links to a protected or secret path, or out of the folder"
        return None

    def _protected(self, path: str) -> tuple[str, str] | None:
        place = ""
        for name in path.split("/"):
            place += name
            if runner := self._places.get(place):
                return place, runner
            if f"/{place}".lower().endswith("/.github/hooks"):
                return place, "an agent client"
            for runner, names in self._names.items():
                if names.match(name):
                    return place, runner
            place += "/"
        return None

    def _is_plain_link(self, path: str, target: str) -> bool:
        # After a name, ".." goes wherever that name leads, and the sandbox can change that later.
        if ".." in re.sub(r"^(?:\.\.?(?:/|$))*", "", target).split("/"):
            return False
        if _INTERPRETER.search(f"/{path}") and _INTERPRETER.search(f"/bin/{Path(target).name}"):
            return True
        written = Path(os.path.normpath((self._folder / path).parent / target))
        if not written.is_relative_to(self._folder):
            return False
        end = _route(written)[-1]
        places = [self._relative(written), self._relative(end)]
        return end.is_relative_to(self._folder) and not any(
            self._protected(place) or self.is_secret(place) for place in places if place
        )

    def _relative(self, path: Path) -> str | None:
        inside = path != self._folder and path.is_relative_to(self._folder)
        return str(path.relative_to(self._folder)) if inside else None


def _links_in(folder: str) -> Iterator[str]:
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            if entry.is_symlink():
                yield entry.path
            elif entry.is_dir():
                yield from _links_in(entry.path)


def _is_pattern(path: Path) -> bool:
    return glob.escape(str(path)) != str(path) and not os.path.lexists(path)


def _route(path: Path) -> list[Path]:
    """Each link that resolving `path` passes through, and then where it ends."""
    links: list[Path] = []
    here, ahead = Path("/"), list(path.parts)
    while ahead:
        name = ahead.pop(0)
        step = here.parent if name == ".." else here / name
        if len(links) < 40 and os.path.islink(step):
            links.append(step)
            ahead[:0] = step.readlink().parts
        else:
            here = step
    return [*links, here]
