"""What a person waits for: each command, and each start."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.bench import ALLOW, NARROWS, REPOSITORY, Bench, Project, confined_echo, end
from benchmarks.clients import Mcp
from benchmarks.measure import Figure, fresh, in_turns, timed

_QUICK = ("--help", "status", "hook")
_OTHERS = (
    "task start",
    "task list",
    "pending",
    "review",
    "log",
    "log verify",
    'check echo.r1 {"text":"a"}',
    "reach",
    "label list",
    "secret list",
    "agent list",
    "key list",
    "console --json",
    "revoke agent another",
    "stop",
    "apply --yes",
)
_FILES, _IN_A_FOLDER = 50_000, 25


def commands(bench: Bench):
    project = Project(bench, confined_echo() + ALLOW + '"agent.read" = { path = ["./**"] }').apply()

    def hook() -> float:
        event = {"tool_name": "Read", "tool_input": {"file_path": f"{fresh(8)}.py"}}
        return timed(partial(project.run, "hook", input=json.dumps(event)))

    def stop() -> float:
        seconds = timed(project.run, "stop")
        project.run("resume", "--yes")
        return seconds

    for names, seconds, target in ((_QUICK, 4, 4), (_OTHERS, 8, None)):
        own = {"hook": hook, "stop": stop}
        arms = {name: own.get(name, partial(timed, project.run, *name.split())) for name in names}
        arms["bare"] = partial(timed, bench.run, sys.executable, "-c", "pass")
        turns = in_turns(arms, seconds, warm=1)
        for name in names:
            what = f"`narrows {re.sub(r' (echo|agent|--).*', '', name)}`"
            yield Figure(what, turns.p50(name), "`python -c pass`", turns.p50("bare"), target)


def start(bench: Bench):
    warm, cold = (Project(bench, confined_echo() + ALLOW).apply() for _ in range(2))

    def first_reply(connect: Callable[[], Mcp], *, result: bool = False) -> float:
        began = time.perf_counter()
        client = connect()
        if result:
            client.call("r0")
        seconds = time.perf_counter() - began
        end(client.line.process)
        return seconds

    def from_cold(**options: bool) -> float:
        cold.run("shutdown")
        return first_reply(cold.mcp, **options)

    arms = {
        "up": partial(first_reply, warm.mcp),
        "cold": from_cold,
        "cold result": partial(from_cold, result=True),
        "agentmesh": partial(first_reply, partial(peers.agentmesh, bench)),
    }
    turns = in_turns(arms, 10, warm=1)
    for arm, what, target in (
        ("up", "first reply, with the kernel up", 0.25),
        ("cold", "first reply, from cold", 1),
        ("cold result", "first tool result, from cold", None),
    ):
        what = f"`narrows mcp` to its {what}"
        yield Figure(what, turns.p50(arm), "agentmesh", turns.p50("agentmesh"), target)

    cold.run("shutdown")
    theirs = peers.agentmesh(bench)
    for client in (warm.mcp(), cold.mcp(), theirs):
        client.call("r1")
    time.sleep(2)
    beside = "agentmesh", _resident(theirs.line.process.pid), 1, "MiB"
    yield Figure("Memory of the idle kernel", _resident(cold.kernel()), *beside)
    yield Figure("Memory of the idle kernel, after an `apply`", _resident(warm.kernel()), *beside)


def run(bench: Bench):
    project = Project(bench, '[grants.default.sandbox]\nwrite = ["."]\n')
    for number in range(_FILES):
        group = number // _IN_A_FOLDER
        file = project.folder / f"part{group // 40}/module{group}/file{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number % 100}\n")
    git = partial(bench.run, "git", "-c", "user.name=a", "-c", "user.email=a@example.com")
    for words in ("init", "add .", "commit -m one", "gc"):
        git("-c", "gc.auto=0", *words.split(), cwd=project.folder)
    project.apply()

    def started() -> float:
        began = time.perf_counter()
        process = project.start("run", "--", "echo")
        assert process.stdout.readline() == b"\n"
        seconds = time.perf_counter() - began
        assert process.communicate() and process.returncode == 0
        return seconds

    bubblewrap = "bwrap --unshare-all --ro-bind / / --proc /proc --dev /dev true"
    arms = {
        "narrows": started,
        "bubblewrap": partial(timed, bench.run, *bubblewrap.split()),
        "git": partial(timed, partial(git, "status", "--porcelain", cwd=project.folder)),
    }
    turns = in_turns(arms, 6, warm=2)
    what, theirs = f"`narrows run` starts, on {_FILES:,} files", 10 * turns.p50("bubblewrap")
    yield Figure(
        what, turns.p50("narrows"), "10 bwrap + `git status`", theirs + turns.p50("git"), 1
    )


def size(bench: Bench):
    install = [NARROWS.with_name("uv"), "pip", "install", "--quiet", "--python", sys.executable]
    target, pins = bench.folder / "installed", REPOSITORY / "requirements/base.txt"
    subprocess.run([*install, "--target", target, "-c", pins, REPOSITORY], check=True)
    megabytes = sum(file.stat().st_size for file in target.rglob("*") if file.is_file()) / 1e6
    yield Figure("The base install, without bytecode", megabytes, "the limit", 80, 1, "MB")


def _resident(process: int) -> float:
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) / 1024
