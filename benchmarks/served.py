"""Calls through `narrows serve`. Every arm ends at the same origin, over HTTP."""

import asyncio
import os
import selectors
import time
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks import peers
from benchmarks.bench import ALLOW, TOOLS, Bench, Project
from benchmarks.clients import Http, Mcp
from benchmarks.measure import Arm, Figure, Turns, fresh, in_turns
from narrows.client import Client

CLIENTS = 32
RISKS = ("R0", "R1", "R2")


def config(origin: str) -> str:
    return f"""
[servers.echo]
url = "{origin}/mcp"
{TOOLS}
[servers.api]
url = "{origin}"
protocol = "http"
tools.find = {{ risk = "R1", route = "POST /echo", args = {{ text = "content" }} }}

[servers.peer]
url = "{origin}"
protocol = "a2a"
{ALLOW}"api.find" = {{}}
"peer.send" = {{}}
"""


def latency(bench: Bench):
    origin, _ = bench.origin()
    forge, token, _ = peers.contextforge(bench, f"{origin}/mcp")
    project = Project(bench, config(origin)).apply()
    url, credential = project.serve(), project.credential()
    settings = {
        "NARROWS_HOME": str(project.home),
        "NARROWS_CONFIG": f"{project.folder}/narrows.toml",
    }
    runner, stack = bench.enter_context(asyncio.Runner()), AsyncExitStack()
    bench.callback(lambda: runner.run(stack.aclose()))
    with patch.dict(os.environ, settings):
        client = runner.run(stack.enter_async_context(Client.from_env()))
        task = runner.run(stack.enter_async_context(client.task()))

    async def by_client() -> float:
        text, began = fresh(), time.perf_counter()
        assert await task.call("api.find", text=text) == {"text": text}
        return time.perf_counter() - began

    arms = mcp_arms(f"{url}/mcp", credential, origin, forge, token) | {
        "api": Http(f"{url}/api/v1/call", credential).echoes(_api_call),
        "api direct": Http(f"{origin}/echo").echoes(_api_call),
        "client": lambda: runner.run(by_client()),
        "a2a": _a2a(url, credential),
        "a2a direct": Http(f"{origin}/a2a").echoes(_a2a_message),
    }
    turns = in_turns(arms, 10)
    yield from added(turns, "MCP over HTTP")
    for way, arm, direct, target in (
        ("the HTTP gateway, R1", "api", "api direct", 0.05),
        ("`narrows.client` and the HTTP gateway, R1", "client", "api direct", None),
        ("the A2A gateway, R2", "a2a", "a2a direct", 0.05),
    ):
        beside = "ContextForge", turns.p50("ContextForge", "direct"), target
        yield Figure(f"Added p50 of {way}", turns.p50(arm, direct), *beside)


def messages(bench: Bench):
    """Each A2A message has a child task, and the lease names an ended task for some minutes."""
    origin, _ = bench.origin()
    projects = {name: Project(bench, config(origin)).apply() for name in ("busy", "new")}
    arms = {name: _a2a(each.serve(), each.credential()) for name, each in projects.items()}
    for _ in range(1000):
        arms["busy"]()
    turns = in_turns(arms, 0, warm=5, least=50)
    what = "An A2A message just after 1,000 others"
    yield Figure(what, turns.p50("busy"), "the first ones", turns.p50("new"), 1.2)


def mcp_arms(url: str, credential: str, origin: str, forge: str, token: str) -> dict[str, Arm]:
    ours = Mcp.at(url, credential)
    return {risk: partial(ours.call, risk.lower()) for risk in RISKS} | {
        "direct": partial(Mcp.at(f"{origin}/mcp").call, "r0"),
        "ContextForge": partial(Mcp.at(forge, token).call, "echo-r0"),
    }


def added(turns: Turns, way: str) -> list[Figure]:
    beside = "ContextForge", turns.p50("ContextForge", "direct"), 0.05
    return [Figure(f"Added p50 of {way}, {r}", turns.p50(r, "direct"), *beside) for r in RISKS]


def throughput(bench: Bench):
    """Each gateway has the first core. The clients and the origin share the others."""
    cores = sorted(os.sched_getaffinity(0))
    origin, serving = bench.origin()
    forge, token, forging = peers.contextforge(bench, f"{origin}/mcp")
    proxy, proxying = peers.fastmcp(bench, f"{origin}/mcp")
    project = Project(bench, config(origin)).apply()
    url, credential = project.serve(), project.credential()
    arms = {
        "narrows": crowd([f"{url}/mcp"], credential, "r1"),
        "ContextForge": crowd([forge], token, "echo-r1"),
        "fastmcp proxy": crowd([proxy], "", "r1"),
    }
    bench.callback(_pin, os.getpid(), cores)
    for process in (project.kernel(), forging.pid, proxying.pid):
        _pin(process, cores[:1])
    for process in (os.getpid(), serving.pid):
        _pin(process, cores[1:] or cores)
    turns = in_turns(arms, 8, warm=1)
    for peer, target in (("ContextForge", 20), ("fastmcp proxy", 5)):
        what = f"R1 calls on one core, {CLIENTS} clients, beside {peer.split()[0]}"
        yield Figure(what, turns.p50("narrows"), peer, turns.p50(peer), target, "calls/s")


def crowd(urls: list[str], credential: str, tool: str) -> Arm:
    """Each client calls again as soon as it is answered, for a second."""
    clients = [Mcp.at(urls[n % len(urls)], credential) for n in range(CLIENTS)]

    def turn() -> float:
        for client in clients:  # a gateway could be closing it as idle at this very moment
            client.line.connect()
        began, calls = time.perf_counter(), 0
        with selectors.DefaultSelector() as waiting:
            for client in clients:
                client.begin(tool)
                waiting.register(client.line.socket, selectors.EVENT_READ, client)
            while waiting.get_map():
                for key, _ in waiting.select():
                    key.data.finish()
                    calls += 1
                    if time.perf_counter() - began < 1:
                        key.data.begin(tool)
                    else:
                        waiting.unregister(key.fileobj)
        return calls / (time.perf_counter() - began)

    return turn


def _pin(process: int, cores: list[int]) -> None:
    for thread in Path(f"/proc/{process}/task").iterdir():
        os.sched_setaffinity(int(thread.name), cores)


def _api_call(text: str) -> dict:
    return {"action": "api.find", "arguments": {"text": text}}


def _a2a(url: str, credential: str) -> Arm:
    return Http(f"{url}/a2a/peer", credential, **{"A2A-Version": "1.0"}).echoes(_a2a_message)


def _a2a_message(text: str) -> dict:
    message = {"messageId": text[:16], "role": "ROLE_USER", "parts": [{"text": text}]}
    return {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
