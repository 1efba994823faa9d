"""From a server's command to the code that it runs."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from narrows.sandbox.code import install, node, python, uv_run
from narrows.sandbox.code.gathered import Gathered, unpinnable

RUNNERS = {
    ("npx",): install.npx,
    ("npm", "exec"): install.npx,
    ("pnpm", "dlx"): install.npx,
    ("bunx",): install.npx,
    ("uvx",): install.uvx,
    ("uv", "tool", "run"): install.uvx,
    ("pipx", "run"): install.uvx,
}
# Each of these picks what to run when it starts, from files that a task can write.
LAUNCHERS = "env poetry pdm pipenv hatch npm pnpm yarn make go cargo".split()  # noqa: SIM905
CONTAINERS = ("docker", "podman")
SHELLS = ("sh", "bash", "dash", "zsh")
SCRIPTS = (".sh", ".rb", ".pl", ".php", ".jar")


def pinned(
    code: Gathered, command: Sequence[str], host: Mapping[str, str], own: Mapping[str, str]
) -> list[str]:
    """Gather the command's code, and return the command that runs what was gathered.

    `host` is the operator's environment and `own` is the server's.
    """
    search = host.get("PATH", os.defpath)
    trusted = [each for each in search.split(":") if not code.in_reach(_at(code, each).resolve())]
    tools = {**host, "PATH": ":".join(trusted), "VIRTUAL_ENV": ""}
    words = [Path(command[0]).name, *command[1:]]
    for prefix, installer in RUNNERS.items():
        if tuple(words[: len(prefix)]) == prefix:
            command = installer(words[len(prefix) :], code.state / "code" / "installed", tools)
    if Path(command[0]).name == "uv":
        command = uv_run.command(code, command[1:], tools)

    program, arguments = _find(code, command[0], search, tools), list(command[1:])
    _check(program.name, arguments)
    if interpreter := _interpreter(program):
        arguments = [*interpreter[1:], str(program), *arguments]
        program = _find(code, interpreter[0], search, tools)

    if re.fullmatch(r"python[\d.]*", program.name):
        found = python.command(code, program, arguments, own.get("PYTHONPATH", ""))
    elif program.name in ("node", "nodejs"):
        found = node.command(code, program, arguments)
    else:
        if (interpreter or program.name in SHELLS) and arguments:
            place = max(len(interpreter) - 1, 0)
            if os.path.isfile(code.project / arguments[place]):
                arguments[place] = code.copy(code.real(arguments[place]))
        found = [code.share(program, digested=program.name not in SHELLS), *arguments]
    return [found[0], *(_argument(code, each) for each in found[1:])]


def _at(code: Gathered, name: str) -> Path:
    return code.project / os.path.expanduser(name)


def _check(name: str, arguments: Sequence[str]) -> None:
    if name in CONTAINERS:
        raise unpinnable(
            f"A sandbox cannot start containers with {name}.",
            'Name the server\'s own program, or set `sandbox = "none"` to rely on the container.',
        )
    if name in LAUNCHERS or (name in SHELLS and any(re.match(r"-\w*c", a) for a in arguments[:2])):
        raise unpinnable(
            f"What `{name}` would run cannot be known in advance.",
            'Name the program itself, as in [".venv/bin/python", "server.py"], and give it `env`.',
        )


def _find(code: Gathered, name: str, search: str, tools: Mapping[str, str]) -> Path:
    found = shutil.which(_at(code, name) if "/" in name else name, path=search)
    if found is None:
        raise unpinnable(
            f"The program {name} was not found, or may not be run.",
            "Install it, or give its full path in `command`.",
        )
    program = Path(os.path.abspath(found))
    if program.parent.name == "shims" and not code.in_reach(program):  # pyenv, asdf and their kind
        root = program.parent.parent
        manager = root.name.lstrip(".")
        manager = shutil.which(manager, path=f"{root}/bin:{tools['PATH']}") or manager
        return Path(install.run([manager, "which", program.name], Path("/"), tools))
    return program


def _interpreter(program: Path) -> list[str]:
    """The command in a script's first line. Nothing for a compiled program."""
    with program.open("rb") as file:
        head = os.fsdecode(file.read(4096))
    # pip and uv write this form where the path is too long for a first line, or has a space.
    if wrapped := re.match(r"#!/bin/sh\n'''exec' (.*) \"\$0\" \"\$@\"", head):
        if "dirname" in wrapped[1]:
            return [str(program.resolve().with_name("python"))]
        return shlex.split(wrapped[1])
    line = re.match(r"#! *(?:/usr/bin/env +(?:-S +)?)?(.*)", head)
    return line[1].split() if line else []


def _argument(code: Gathered, argument: str) -> str:
    """A source file among the arguments is code too, as in `tsx server.ts`."""
    path = code.project / argument
    if not (os.path.isfile(path) and code.in_reach(path.resolve())):
        return argument
    if path.suffix == ".py":
        return python.script(code, path.resolve())
    if path.suffix in node.SOURCES:
        return node.script(code, path.resolve())
    return code.copy(path.resolve()) if path.suffix in SCRIPTS else argument
