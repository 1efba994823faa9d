"""What a coding agent needs in order to start: its tools, a home of its own, and `narrows`."""

import contextlib
import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

import narrows
from narrows.contract.refusal import Refused
from narrows.sandbox import mounts
from narrows.sandbox.network import MODEL, MODEL_PORT
from narrows.sandbox.spec import INSIDE, PATH, Mount, Spec
from narrows.wire.home import SANDBOX_SOCKET

HOME = f"{INSIDE}/home"  # not at the real home's path, where a task could tamper with mount points
NARROWS = f"{INSIDE}/bin/narrows"
BROWSER = f"{INSIDE}/bin/narrows-browser"

# Where programs on PATH keep the rest of themselves, and the variable that says so, if any.
TOOLCHAINS = {
    ".pyenv": "PYENV_ROOT",
    ".rustup": "RUSTUP_HOME",
    ".volta": "VOLTA_HOME",
    ".asdf": "ASDF_DATA_DIR",
    ".local/share/mise": "MISE_DATA_DIR",
    ".local/share/uv/python": "",
    ".local/share/uv/tools": "",
    ".local/share/pipx/venvs": "",
    ".local/pipx/venvs": "",
    ".bun/install/global": "",
    ".claude/local": "",
}
GATEWAY = {"mcpServers": {"narrows": {"command": NARROWS, "args": ["mcp"]}}}
# Codex's own sandbox needs namespaces, which cannot be made in this one.
CODEX = f"""\
sandbox_mode = "danger-full-access"
mcp_servers.narrows = {{ command = "{NARROWS}", args = ["mcp"] }}
"""
# Its web search runs at the provider, which the model proxy refuses unless it is granted.
CODEX_MODEL = f"""\
web_search = "disabled"
model_provider = "narrows"
[model_providers.narrows]
name = "narrows"
base_url = "{MODEL}/v1"
env_key = "OPENAI_API_KEY"
"""
# Chromium's own sandbox needs namespaces too. Its profile is new each time.
OPEN_BROWSER = """\
#!/bin/sh
browser=$(command -v chromium || command -v chromium-browser || command -v google-chrome) || {
    echo "narrows: Chromium is not installed. Install it (\\`apt install chromium\\`)." >&2
    exit 127
}
HOME=$(mktemp -d) || exit
exec "$browser" --headless --no-sandbox --disable-gpu --no-first-run --log-level=3 \\
    --disable-background-networking --user-data-dir="$HOME" "$@"
"""


def furnish(
    spec: Spec, home: Path | None, socket: Path, host: Mapping[str, str], writable: Sequence[Path]
) -> Spec:
    """Add the private `home` and the task's `socket`. `host` is from the operator's shell."""
    search = [each for each in host.get("PATH", PATH).split(":") if os.path.isabs(each)]
    env = {**host, "HOME": HOME if home else "/tmp", "PATH": ":".join([f"{INSIDE}/bin", *search])}
    wanted = [*_own_code(), *_programs(search, spec.command[0])]
    for folder, variable in TOOLCHAINS.items():
        if (Path.home() / folder).is_dir():
            wanted.append(Path.home() / folder)
            env |= {variable: str(wanted[-1])} if variable else {}

    shown: set[Path] = set()
    links: dict[str, str] = {}
    for path in filter(os.path.exists, dict.fromkeys(wanted)):
        way, real = mounts.links_to(path), path.resolve()
        # What lies in a writable folder is seen through its view, and its links are not followed.
        if not any(mounts.within(step, str(f)) for step in (str(real), *way) for f in writable):
            with contextlib.suppress(Refused):
                mounts.exposable(str(real), spec.state)
                shown.add(real)
                links |= way
    return replace(
        spec,
        env={**env, **spec.env},
        links=links,
        mounts=(
            *mounts.read_only(map(str, mounts.outermost(shown))),
            *spec.mounts,
            *([_settled(home, spec)] if home else []),
            Mount(str(socket), SANDBOX_SOCKET, writable=True, kernel_made=True),
        ),
        files={
            **spec.files,
            NARROWS: f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -Im narrows "$@"\n'.encode(),
            BROWSER: OPEN_BROWSER.encode(),
            "/etc/codex/config.toml": (CODEX + CODEX_MODEL * (MODEL_PORT in spec.ports)).encode(),
            "/etc/gemini-cli/system-defaults.json": json.dumps(GATEWAY).encode(),
        },
    )


def own_folders() -> list[Path]:
    """Where the kernel's own code lies, which no task may change."""
    prefixes = (Path(each).resolve() for each in (sys.prefix, sys.base_prefix))
    return [*prefixes, Path(narrows.__file__).resolve().parent]


def _own_code() -> Iterator[Path]:
    yield from (Path(sys.executable), Path(narrows.__file__).parent)
    yield from _beside(Path(sys.prefix, "bin"))


def _programs(search: list[str], command: str) -> Iterator[Path]:
    for folder in map(Path, search):
        if not mounts.in_system(str(folder)):
            yield from _beside(folder)
    # The agents' installers leave a link on PATH and the program elsewhere.
    for name in (command, "claude", "codex", "gemini"):
        if os.path.isabs(found := shutil.which(name, path=":".join(search)) or ""):
            yield Path(found)


def _beside(folder: Path) -> Iterator[Path]:
    yield folder
    if folder.name == "bin":
        yield from (folder.with_name(name) for name in ("lib", "lib64", "libexec", "pyvenv.cfg"))


def _settled(home: Path, spec: Spec) -> Mount:
    """Once a task has had the home, nothing in it is opened or followed from outside."""
    if not home.exists():
        home.parent.mkdir(parents=True, exist_ok=True)
        fresh = Path(tempfile.mkdtemp(dir=home.parent))
        (fresh / ".claude.json").write_text(json.dumps({"hasCompletedOnboarding": True, **GATEWAY}))
        fresh.rename(home)
    for mount in spec.mounts:  # so that `~/.gitconfig` in a grant is `~/.gitconfig` inside
        if Path(mount.target).parent == Path.home():
            with contextlib.suppress(FileExistsError):
                (home / Path(mount.target).name).symlink_to(mount.target)
    return Mount(str(home), HOME, writable=True, kernel_made=True)
