"""Installing, once and into NARROWS_HOME, what `npx` and `uvx` would download at every start.

No code of the package runs here, outside a sandbox: no install script, and no build.
"""

import argparse
import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from narrows.contract.refusal import Refused
from narrows.sandbox.code.gathered import unpinnable

INSTALL_SECONDS = 600


class Options(argparse.ArgumentParser):
    def __init__(self, runner: str) -> None:
        super().__init__(runner, add_help=False, allow_abbrev=False)
        self.add_argument("-q", "--quiet", "--silent", action="store_true")
        self.add_argument("words", nargs=argparse.REMAINDER)

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        given = self.parse_args(arguments)
        given.words = given.words[1:] if given.words[:1] == ["--"] else given.words
        return given if given.words else self.error("no package is named")

    def error(self, message: str) -> NoReturn:
        raise unpinnable(
            f"This {self.prog} command cannot be pinned: {message}.",
            "Install the package yourself, and name its program in `command`.",
        )


def npx(arguments: Sequence[str], store: Path, env: Mapping[str, str]) -> list[str]:
    options = Options("npx")
    options.add_argument("-y", "--yes", action="store_true")
    options.add_argument("-p", "--package", action="append")
    options.add_argument("--registry")
    given = options.read(arguments)
    first, *rest = given.words
    wanted = _published(options, given.package or [first])
    flags = ["--ignore-scripts", "--no-audit", "--no-fund"]
    flags += [f"--registry={given.registry}"] if given.registry else []
    folder = _once(store, env, lambda to: [["npm", "install", "--prefix", to, *flags, *wanted]])

    if not given.package:
        (name,) = json.loads((folder / "package.json").read_bytes())["dependencies"]
        package = json.loads((folder / "node_modules" / name / "package.json").read_bytes())
        programs, first = package.get("bin"), name.rpartition("/")[2]
        if isinstance(programs, dict) and len(set(programs.values())) == 1:
            first = next(iter(programs))
    return [_program(options, folder / "node_modules" / ".bin" / first), *rest]


def uvx(arguments: Sequence[str], store: Path, env: Mapping[str, str]) -> list[str]:
    options = Options("uvx")
    options.add_argument("--from", dest="source")
    options.add_argument("-w", "--with", dest="more", action="append", default=[])
    options.add_argument("-p", "--python", default="")
    given = options.read(arguments)
    first, *rest = given.words
    named = re.sub(r"@(?=\d)", "==", first.removesuffix("@latest"))
    folder = venv(options, [given.source or named, *given.more], given.python, store, env)
    return [_program(options, folder / "bin" / re.split(r"[@\[=<>~!]", first)[0]), *rest]


def venv(
    options: Options, packages: list[str], python: str, store: Path, env: Mapping[str, str]
) -> Path:
    """With "" for `python`, the first that is found, or as uvx does, one that the packages take."""
    wanted = _published(options, packages)
    flags = ["--only-binary=:all:", "--compile-bytecode", "--link-mode=copy"]

    def steps(to: str) -> list[list[str]]:
        fill = [["uv", "pip", "install", "--python", to, *flags, *wanted]] if wanted else []
        return [["uv", "venv", "--no-project", "--python", python or "3", to], *fill]

    try:
        return _once(store, env, steps)
    except Refused as refusal:
        if python or not (needed := re.search(r"Python ?(>=3(?:\.\d+)+)", refusal.reason)):
            raise
        return venv(options, packages, needed[1], store, env)


def _published(options: Options, packages: list[str]) -> list[str]:
    for package in packages:
        if re.search(r"^[-./~]|file:|git\+|github:", package):
            options.error(f"{package} would have to be built outside a sandbox")
    return packages


def _program(options: Options, path: Path) -> str:
    return str(path) if path.exists() else options.error(f"it installs no program {path.name}")


def _once(store: Path, env: Mapping[str, str], steps: Callable[[str], list[list[str]]]) -> Path:
    """A later `apply` finds the same install, so only a changed command changes the version."""
    folder = store / hashlib.sha256(json.dumps(steps("")).encode()).hexdigest()[:24]
    store.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".done").open("a+") as done:
        fcntl.flock(done, fcntl.LOCK_EX)
        if done.seek(0, 2) and folder.is_dir():
            os.utime(done.name)  # so that no sweep takes it before it is pinned
            return folder
        shutil.rmtree(folder, ignore_errors=True)
        for step in steps(str(folder)):
            run(step, store, env)
        done.write("installed\n")
    return folder


def run(command: list[str], folder: Path, env: Mapping[str, str]) -> str:
    """Run one of the user's own tools, away from the project and its settings."""
    shown = " ".join(command)
    try:
        ran = subprocess.run(
            command,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=INSTALL_SECONDS,
            errors="replace",
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise unpinnable(
            f"`{shown}` could not run: {error}.",
            f"Check that {command[0]} is on PATH, outside the project, and can reach its registry.",
        ) from error
    if ran.returncode:
        said = ran.stderr.strip()
        said = (
            f"{said[:500]}\n...\n{said[-500:]}" if len(said) > 1000 else said
        )  # uv's cause is first
        raise unpinnable(
            f"`{shown}` failed:\n{said}",
            "Check the package's name, or install it yourself and name its program in `command`.",
        )
    return ran.stdout.strip()
