import asyncio
import json
import os
import socket
import time
from random import Random
from types import SimpleNamespace

import pytest

from narrows.adapters.mcp.jsonrpc import INTERNAL_ERROR, RpcError, encode
from narrows.adapters.mcp.peer import Lost, Peer
from narrows.adapters.mcp.revisions import CAPABILITIES, REVISION, STATELESS
from narrows.app.upstreams.mcp import gateway
from narrows.contract.canonical import select
from tests.fuzz.mutator import fuzz, json_of
from tests.fuzz.targets import TARGETS

SERVER = """
[servers.s]
url = "https://s.invalid"
protocol = "http"
tools.echo = { risk = "R0", route = "POST /echo", args = { text = "content", path = "path" } }
[grants.default]
budget = { calls = 1000000000, concurrency = 1000 }
allow = { "s.echo" = { path = ["ok"] } }
[approvals]
wait_seconds = 0
desktop = false
"""
META = {REVISION: STATELESS, CAPABILITIES: {}, "progressToken": 1}
REQUESTS = {
    "initialize": {"protocolVersion": "2025-03-26", "capabilities": {"roots": {}}},
    "tools/call": {"name": "echo", "arguments": {"text": "hi", "path": "ok"}},
    "tools/list": {"cursor": "1"},
    "resources/read": {"uri": "file:///a"},
    "prompts/get": {"name": "p", "arguments": {"a": "b"}},
    "completion/complete": {"ref": {"type": "ref/prompt", "name": "p"}, "argument": {"name": "a"}},
    "logging/setLevel": {"level": "info"},
    "notifications/cancelled": {"requestId": 7},
}


def rounds(name):
    """A thousand, and then more for as long as `scripts/fuzz` asks."""
    random, sent = Random(os.environ.get("FUZZ_SEED", "0")), 0
    deadline = time.monotonic() + float(os.environ.get("FUZZ_SECONDS", 0))
    while sent < 1000 or time.monotonic() < deadline:
        yield (sent := sent + 1), random
    print(f"\n{name:16} {sent:9} sent")


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_reads_or_refuses_and_does_nothing_else(name):
    seen = fuzz(TARGETS[name], seed=0, inputs=400)
    assert seen["read"] and seen["refused"]


def test_the_fuzzer_lets_any_other_error_through():
    def careless(random):
        json.loads(json_of(random, {"a": 1}))

    with pytest.raises(ValueError):
        fuzz(careless, seed=0, inputs=400)


async def test_no_line_from_a_client_fails_the_gateway_or_ends_its_session(world, caplog):
    await world.apply(SERVER)
    world.point.upstreams["http"] = world.servers
    near, far = socket.socketpair()
    task = await world.task()
    serving = asyncio.create_task(
        world.kernel.part(gateway).serve(task, far.fileno(), far.fileno())
    )
    incoming, outgoing = await asyncio.open_unix_connection(sock=near, limit=2**24)
    for sent, random in rounds("client_lines"):
        method, params = random.choice([*REQUESTS.items()])
        params = params | random.choice([{}, {"_meta": META}])
        message = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
        line = json_of(random, random.choice([message] * 5 + [[message, message]]))
        ping = {"jsonrpc": "2.0", "id": f"ping {sent}", "method": "ping"}
        outgoing.write(line + b"\n" + json.dumps(ping).encode() + b"\n")
        while f'"ping {sent}"'.encode() not in (said := await incoming.readline()):
            assert json.loads(said) and b"kernel.error" not in said, line
            assert b"%d" % INTERNAL_ERROR not in said, line
    outgoing.close()
    await serving
    far.close()
    assert not [record for record in caplog.records if record.exc_info]
    assert {*select([arguments for _, arguments in world.servers.calls], "path")} == {"ok"}


async def test_no_line_from_a_server_fails_the_gateway_or_adds_a_line_to_a_clients():
    messages = [
        {"id": 1, "result": {"content": [{"type": "text", "text": "hi"}]}},
        {"id": 1, "error": {"code": -1, "message": "no", "data": {}}},
        {"id": "q", "method": "ping", "params": {"_meta": {}}},
        {"id": "q", "method": "roots/list", "params": {}},
        {"method": "notifications/progress", "params": {"progressToken": 1, "progress": 1}},
        {"method": "notifications/cancelled", "params": {"requestId": "q"}},
        {"method": "notifications/message", "params": {"level": "info", "data": "x"}},
    ]
    answered = 0
    for _, random in rounds("server_lines"):
        peer = Peer(lambda *_: None, lambda: None)
        peer.channel = SimpleNamespace(send=lambda sent, *_: encode(sent), cancel=lambda _: None)
        call = peer.start("tools/call", {})
        peer.receive(json_of(random, {"jsonrpc": "2.0", **random.choice(messages)}))
        await asyncio.sleep(0)
        if call.answer.done() and not isinstance(call.answer.exception(), RpcError | Lost):
            assert len(encode(call.answer.result()).splitlines()) == 1
            answered += 1
    assert answered
