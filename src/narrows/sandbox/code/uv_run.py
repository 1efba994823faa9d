"""What `uv run` would start, found once at `apply`. uv itself never runs on the project."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

from narrows.sandbox.code import install
from narrows.sandbox.code.gathered import Gathered, unpinnable

# The header in which a script names its own dependencies (PEP 723).
_HEADER = re.compile(r"(?m)^# /// script$\s((?:^#(?: .*)?$\s)+?)^# ///$")


def command(code: Gathered, arguments: Sequence[str], env: Mapping[str, str]) -> list[str]:
    options = install.Options("uv")
    options.add_argument("--directory", default="")
    options.add_argument("--project", default="")
    options.add_argument("-w", "--with", dest="more", action="append", default=[])
    options.add_argument("-p", "--python", default="")
    options.add_argument("-m", "--module", action="store_true")
    options.add_argument("--no-project", "--isolated", action="store_true")
    # These say how the environment is synced, which is left to the operator.
    options.add_argument("--frozen", "--locked", "--no-sync", "--no-dev", action="store_true")
    options.add_argument("--offline", "--all-extras", "-s", "--script", action="store_true")
    options.add_argument("--extra", "--group", "--package", action="append")
    if "run" not in arguments:
        options.error("only `uv run` and `uv tool run` start a server")
    at = arguments.index("run")
    given = options.read([*arguments[:at], *arguments[at + 1 :]])

    folder = code.project / os.path.expanduser(given.directory)
    words = [str(folder / word) if (folder / word).is_file() else word for word in given.words]
    script = not given.module and words[0].endswith(".py")
    header = _header(code.real(words[0])) if script else None
    start = (folder / os.path.expanduser(given.project)).resolve()
    roots = [each for each in (start, *start.parents) if (each / "pyproject.toml").is_file()]
    venvs = [each / ".venv" for each in roots or [start] if (each / ".venv/pyvenv.cfg").is_file()]
    if header is not None or given.no_project or (given.more and not (roots and venvs)):
        needs, python = header or ([], "")
        store = code.state / "code" / "installed"
        venv = install.venv(options, [*needs, *given.more], given.python or python, store, env)
    elif venvs:
        venv = venvs[0]
    else:
        raise unpinnable(
            f"`uv run` would first build an environment in {start}, outside any sandbox.",
            "Run `uv sync` there, then try again.",
        )

    if script or given.module:
        return [str(venv / "bin/python"), *["-m"] * given.module, *words]
    if not (program := venv / "bin" / given.words[0]).is_file():
        raise unpinnable(f"{venv} has no program {program.name}.", "Add it with `uv add`.")
    return [str(program), *words[1:]]


def _header(script: Path) -> tuple[list[str], str] | None:
    if not (found := _HEADER.search(script.read_text("utf-8-sig"))):
        return None
    try:
        stated = tomllib.loads(re.sub(r"(?m)^# ?", "", found[1]))
        needs, python = stated.get("dependencies", []), stated.get("requires-python", "")
        # A task may have written this, so it can name no program, path or URL.
        if re.fullmatch(r"([<>=~!][\d.*<>=~!, ]+)?", python) and all(
            re.fullmatch(r"\w[^/@\\]*", each) for each in needs
        ):
            return needs, python
    except (ValueError, TypeError):
        pass
    raise unpinnable(
        f"The header of {script} is not a list of published packages.",
        "Make a venv for the script, and name its python in `command`.",
    )
