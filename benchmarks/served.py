"""Calls through `narrows serve`. Every arm ends at the same origin, over HTTP."""

import os
import selectors
import time
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.bench import ALLOW, TOOLS, Bench, Project
from benchmarks.clients import Http, Mcp
from benchmarks.measure import Arm, Figure, in_turns

CLIENTS = 32
RISKS = ("R0", "R1", "R2")


def _config(origin: str) -> str:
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
    project = Project(bench, _config(origin)).apply()
    url, credential = project.serve(), project.credential()
    ours, version = Mcp.at(f"{url}/mcp", credential), {"A2A-Version": "1.0"}
    arms = {risk: partial(ours.call, risk.lower()) for risk in RISKS} | {
        "direct": partial(Mcp.at(f"{origin}/mcp").call, "r0"),
        "ContextForge": partial(Mcp.at(forge, token).call, "echo-r0"),
        "api": Http(f"{url}/api/v1/call", credential).echoes(_api_call),
        "api direct": Http(f"{origin}/echo").echoes(_api_call),
        "a2a": Http(f"{url}/a2a/peer", credential, **version).echoes(_a2a_message),
        "a2a direct": Http(f"{origin}/a2a").echoes(_a2a_message),
    }
    turns = in_turns(arms, 10, warm=10)
    beside = "ContextForge", turns.p50("ContextForge", "direct")
    for risk in RISKS:
        what = f"Added p50 of MCP over HTTP, {risk}"
        yield Figure(what, turns.p50(risk, "direct"), *beside, 0.05)
    yield Figure("Added p50 of the HTTP gateway, R1", turns.p50("api", "api direct"), *beside, 0.05)
    yield Figure("Added p50 of the A2A gateway, R2", turns.p50("a2a", "a2a direct"), *beside)


def throughput(bench: Bench):
    """Each gateway has the first core. The clients and the origin share the others."""
    cores = sorted(os.sched_getaffinity(0))
    origin, serving = bench.origin()
    forge, token, forging = peers.contextforge(bench, f"{origin}/mcp")
    proxy, proxying = peers.fastmcp(bench, f"{origin}/mcp")
    project = Project(bench, _config(origin)).apply()
    url, credential = project.serve(), project.credential()
    arms = {
        "narrows": _crowd(f"{url}/mcp", credential, "r1"),
        "ContextForge": _crowd(forge, token, "echo-r1"),
        "fastmcp proxy": _crowd(proxy, "", "r1"),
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


def _crowd(url: str, credential: str, tool: str) -> Arm:
    """Each client calls again as soon as it is answered, for a second."""
    clients = [Mcp.at(url, credential) for _ in range(CLIENTS)]

    def turn() -> float:
        began, calls = time.perf_counter(), 0
        with selectors.DefaultSelector() as waiting:
            for client in clients:
                client.begin(tool)
                waiting.register(client.line.connection.sock, selectors.EVENT_READ, client)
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


def _a2a_message(text: str) -> dict:
    message = {"messageId": text[:16], "role": "ROLE_USER", "parts": [{"text": text}]}
    return {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
