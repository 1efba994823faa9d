"""What a row works on: a scratch folder, the processes that it starts, and narrows as installed."""

import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import PIPE, Popen

from benchmarks.clients import Mcp, Pipes
from narrows.wire.home import SOCKET

REPOSITORY = Path(__file__).parent.parent
PROGRAMS = REPOSITORY / "benchmarks/programs"
NARROWS = Path(sys.executable).with_name("narrows")
PYTHON = f"{sys.base_prefix}/bin/python3"  # with none of the packages of narrows

POLICY = """
permit (principal, action, resource);
forbid (principal, action in Action::"R2", resource) when { context.depth > 2 };
"""
BUDGET = """
[policies]
tenant = "policy.cedar"

[grants.default.budget]
calls = 100_000_000
concurrency = 64
tokens = 1_000_000_000_000
bytes = 1_000_000_000_000
spend = "1000000 USD"
"""
TOOLS = """
tools.r0 = { risk = "R0", readonly = true, args = { text = "content" } }
tools.r1 = { risk = "R1", readonly = true, args = { text = "content" } }
tools.r2 = { risk = "R2", args = { text = "content" } }
"""
ALLOW = """
[grants.default.allow]
"echo.*" = {}
"""


def confined_echo(more: int = 0) -> str:
    """Its R1 tool returns a class, as a read of the project's files does."""
    command = json.dumps([PYTHON, "echo.py", str(more)])
    tools = TOOLS.replace('risk = "R1"', 'risk = "R1", returns = { class = "project" }')
    return f"[servers.echo]\ncommand = {command}\n{tools}"


class Bench(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="narrows-")))
        self.errors = self.enter_context((self.folder / "errors").open("a"))
        passed = {name: os.environ[name] for name in ("PATH", "LANG") if name in os.environ}
        self.env = passed | {"HOME": str(self.folder / "user")}
        (self.folder / "user").mkdir()

    def start(self, *command: object, cwd: Path | None = None, **env: str) -> Popen:
        process = Popen(
            list(map(str, command)),
            cwd=cwd or self.folder,
            env=self.env | env,
            stdin=PIPE,
            stdout=PIPE,
            stderr=self.errors,
            bufsize=2**16,
            start_new_session=True,
        )
        self.callback(end, process)
        return process

    def run(self, *command: object, cwd: Path | None = None, input: str = "", **env: str) -> str:
        done = subprocess.run(
            list(map(str, command)),
            cwd=cwd or self.folder,
            env=self.env | env,
            input=input,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
        return done.stdout

    def listening(self, *command: object, **env: str) -> tuple[str, Popen]:
        """Starts a server on a free port of loopback, which "{port}" stands for."""
        reserved = self.enter_context(socket.socket())  # or another program could be given it
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        process = self.start(*(str(word).replace("{port}", str(port)) for word in command), **env)
        while process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return f"http://127.0.0.1:{port}", process
            time.sleep(0.05)
        raise AssertionError(f"{command} did not start")

    def origin(self, *certificate: Path) -> tuple[str, Popen]:
        return self.listening(sys.executable, PROGRAMS / "origin.py", "{port}", *certificate)

    def direct(self) -> Mcp:
        return Mcp(Pipes(self.start(PYTHON, PROGRAMS / "echo.py")))


class Project:
    """A project folder with a kernel of its own, driven through the `narrows` command."""

    def __init__(self, bench: Bench, config: str, policy: str = POLICY, **env: str) -> None:
        base = Path(tempfile.mkdtemp(dir=bench.folder))
        self.bench, self.folder, self.home = bench, base / "project", base / "home"
        self.env = env | {"NARROWS_HOME": str(self.home)}
        self.folder.mkdir()
        shutil.copy(PROGRAMS / "echo.py", self.folder)
        (self.folder / "narrows.toml").write_text(BUDGET + config)
        (self.folder / "policy.cedar").write_text(policy)

    def apply(self) -> "Project":
        self.bench.callback(self.run, "shutdown")
        self.run("apply", "--yes")
        return self

    def run(self, *words: object, input: str = "") -> str:
        return self.bench.run(NARROWS, *words, cwd=self.folder, input=input, **self.env)

    def start(self, *words: object) -> Popen:
        return self.bench.start(NARROWS, *words, cwd=self.folder, **self.env)

    def mcp(self, *words: str) -> Mcp:
        return Mcp(Pipes(self.start("mcp", *words)))

    def serve(self) -> str:
        serving = self.start("serve", "--listen", "127.0.0.1:0", "--json")
        return json.loads(Pipes(serving).receive())["url"]

    def credential(self) -> str:
        return json.loads(self.run("task", "start", "--json"))["credential"]

    def kernel(self) -> int:
        """Its process id."""
        with socket.socket(socket.AF_UNIX) as line:
            line.connect(str(self.home / SOCKET))
            return struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[
                0
            ]


def end(process: Popen) -> None:
    """With all that it has started."""
    if process.returncode is None:
        os.killpg(process.pid, signal.SIGKILL)
        with suppress(OSError), process:
            pass
