"""The code of a Node.js server."""

import re
from collections.abc import Sequence
from pathlib import Path

from narrows.sandbox.code.gathered import Gathered, unpinnable

SOURCES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".node", ".wasm", "package.json")
# These load code by a name that Node.js looks up in the working folder.
LOADING = r"-[rep]+|--(require|import|eval|print|run|env-file.*|(experimental-)?loader)(=.*)?"


def command(code: Gathered, node: Path, arguments: Sequence[str]) -> list[str]:
    """The pinned form of `node ARGUMENTS`."""
    program = code.share(node, digested=False)
    for library in node.resolve().parent.parent.glob("lib/lib*.so*"):
        code.share(library, digested=False)
    code.env["PATH"] = f"{Path(program).parent}:{code.env['PATH']}"
    for place, argument in enumerate(arguments):
        if re.fullmatch(LOADING, argument):
            raise unpinnable(
                f"With {argument}, Node.js loads from the working folder, which a task can write.",
                "Name a script file, and import what it needs from there.",
            )
        if not argument.startswith("-"):
            if not (code.project / argument).is_file():
                break
            entry = script(code, code.real(argument))
            return [program, *arguments[:place], entry, *arguments[place + 1 :]]
    raise unpinnable(
        f"Node.js is given no script that exists: {' '.join(arguments) or 'nothing'}.",
        f"Name the file itself (relative to {code.project}), and build it first if it is built.",
    )


def script(code: Gathered, path: Path) -> str:
    """Gather a script, its package, and the node_modules that it imports from."""
    installed = [folder for folder in path.parents if folder.name == "node_modules"]
    if installed:
        root = installed[-1]
        if root.parent.name == "lib":  # a global package holds its own dependencies
            packages = (each for each in reversed(path.parents) if root in each.parents)
            root = next((each for each in packages if (each / "package.json").is_file()), root)
        return f"{code.share(root)}/{path.relative_to(root)}"

    package = next((each for each in path.parents if (each / "package.json").is_file()), None)
    if package and package != Path.home():
        code.sources(package, SOURCES)
    code.sources(path.parent, SOURCES, deep=False)
    for modules in (folder / "node_modules" for folder in path.parents):
        if modules.is_dir():
            code.share(modules)
            if not code.staged(modules).exists():
                code.copy(modules, as_link=True)
    return code.copy(path)
