"""The code of a Python server. It is found by reading: a task may have written the venv."""

import re
from collections.abc import Sequence
from pathlib import Path

from narrows.sandbox.code.gathered import COPIES, Gathered, unpinnable

SOURCES = (".py", ".so")
# Editable installs name their sources in a line of a .pth file, or in a string of a finder.
EDITABLE = {"*.pth": r"(?m)^/.*\S", "__editable__*finder.py": r"(?<=')/[^']+(?=')"}
# `-m` and `-c` put the working folder first on the path, where a task can plant a module.
REPATH = "import sys; sys.path[:] = [*{!r}, *filter(None, sys.path)]\n"
RUN_MODULE = "import runpy; runpy.run_module({!r}, run_name='__main__', alter_sys=True)"


def command(code: Gathered, python: Path, arguments: Sequence[str], path: str) -> list[str]:
    """The pinned form of `python ARGUMENTS`. `path` is the server's own PYTHONPATH."""
    program, roots = _interpreter(code, python)
    extra = [code.real(entry) for entry in path.split(":") if entry]
    search = [code.sources(entry, SOURCES) for entry in extra if entry.is_dir()]
    code.env["PYTHONPATH"] = ":".join(filter(None, [*search, code.env.get("PYTHONPATH")]))
    code.env["PYTHONNOUSERSITE"] = "1"

    rest, options = list(arguments), list[str]()
    while rest and rest[0].startswith("-") and rest[0] not in ("-m", "-c"):
        if not re.fullmatch(r"-[bBdEIOPqsSuv]+|-[WX].*", rest[0]):
            raise unpinnable(
                f"Python's option {rest[0]} is not understood.",
                "Write -m or -c as an argument of its own, followed by its value.",
            )
        taken = 2 if rest[0] in ("-W", "-X") else 1
        options, rest = options + rest[:taken], rest[taken:]
    match rest:
        case ["-m", module, *rest]:
            top = module.partition(".")[0]
            local = not any(_has(root, top) for root in (*extra, *roots)) and _has(
                code.project, top
            )
            first = [code.sources(code.project, SOURCES)] if local else []
            return [
                program,
                *options,
                "-c",
                REPATH.format(first) + RUN_MODULE.format(module),
                *rest,
            ]
        case ["-c", text, *rest]:
            return [program, *options, "-c", REPATH.format([]) + text, *rest]
        case [name, *rest] if (code.project / name).is_file():
            return [program, *options, script(code, code.real(name)), *rest]
    raise unpinnable(
        f"Python is given no script that exists: {' '.join(rest) or 'nothing'}.",
        f"Name a file (relative to {code.project}), or a module with -m.",
    )


def script(code: Gathered, path: Path) -> str:
    """Copy a script with the modules beside it, which it can import."""
    if path.suffix == ".py":
        code.sources(path.parent, SOURCES, deep=False)
    return code.copy(path)


def _has(root: Path, module: str) -> bool:
    return root.stem == module or (root / module).is_dir() or (root / f"{module}.py").is_file()


def _interpreter(code: Gathered, python: Path) -> tuple[str, list[Path]]:
    """Its path inside, and the folders that it imports installed modules from."""
    real, venv = python.resolve(), python.parent.parent.resolve()
    config = venv / "pyvenv.cfg"
    settings = dict(re.findall(r"(\S+) *= *(.*\S)", config.read_text())) if config.is_file() else {}
    base = (Path(settings.get("home", real.parent)) / real.name).resolve().parent.parent
    if not real.name.startswith("python") or not any(base.glob("lib*/python3*/os.py")):
        raise unpinnable(
            f"The standard library of {python} is not in {base}.",
            "Make the venv again, or name the interpreter by its real path.",
        )
    program = code.share(real, digested=False)
    code.link(python)
    for library in (base / "lib", base / "lib64"):
        if library.is_dir():
            code.share(library, digested=False)

    sites = list(venv.glob("lib/python3*/site-packages")) if settings else []
    if not settings or settings.get("include-system-site-packages") == "true":
        version = real.name if re.fullmatch(r"python3\.\d+", real.name) else "python3*"
        for own in Path.home().glob(f".local/lib/{version}/site-packages"):
            sites.append(own)
            code.env["PYTHONPATH"] = code.share(own)
        for pattern in (f"lib/{version}", "lib/python3", f"local/lib/{version}"):
            sites += base.glob(f"{pattern}/*-packages")
    if settings:
        # Piece by piece: some people make a venv of a folder that holds other things too.
        for part in ("bin", "lib", "lib64"):
            if (venv / part).exists():
                code.share(venv / part)
        code.share(config)
        code.link(Path(settings.get("home", "/")))
        program = f"{COPIES if code.in_reach(config) else ''}{venv}/bin/{python.name}"
    code.env["PATH"] = f"{Path(program).parent}:{code.env['PATH']}"
    for site in sites:
        code.share(site)
    return program, [*sites, *(root for site in sites for root in _editable(code, site.resolve()))]


def _editable(code: Gathered, site: Path) -> list[Path]:
    """Copy the sources of editable installs, and point the installs at the copies."""
    roots: list[Path] = []

    def moved(match: re.Match[str]) -> str:
        root = Path(match[0]).resolve()
        roots.append(root)
        if root.is_dir():
            code.sources(root, SOURCES, installed=True)
        elif root.with_suffix(".py").is_file():
            code.copy(root.with_suffix(".py"))
        return f"{COPIES}{root}"

    for name, pattern in EDITABLE.items():
        for file in site.glob(name):
            text, count = re.subn(pattern, moved, file.read_text())
            if count:
                code.replace(file, text)
    return roots
