import asyncio
import fcntl
import json
import os
import tracemalloc

import pytest

from narrows.adapters.mcp.lines import Lines
from tests.adapters.mcp.rig import decision, text, until

CALL = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":%s}'
ECHO = CALL % b'{"name":"echo","arguments":{"text":%s}}'
BAD = [
    (b"not json", None, -32700),
    (b"\xff\xfe", None, -32700),
    (b"7", None, -32600),
    (b"[]", None, -32600),
    (b'{"id":1,"method":"ping"}', 1, -32600),
    (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', None, -32600),
    (b'{"jsonrpc":"2.0","id":{},"method":"ping"}', None, -32600),
    (b'{"jsonrpc":"2.0","id":1,"method":7}', 1, -32600),
    (CALL % b"[]", 1, -32600),
    (CALL % b"{}", 1, -32602),
    (CALL % b'{"name":"echo","arguments":[]}', 1, -32602),
    (CALL % b'{"name":"echo","_meta":7}', 1, -32602),
    (CALL % b'{"name":"pid","name":"echo"}', 1, -32700),
    (ECHO % b"NaN", None, -32700),
    (ECHO % (b"[" * 300 + b"]" * 300), 1, -32700),
    (ECHO % (b"[" * 100_000 + b"]" * 100_000), None, -32700),
]


async def test_a_bad_message_gets_an_error_and_the_gateway_goes_on(rig):
    server = await rig.fixture()
    await rig.apply()
    client = await rig.client()
    for line, id, code in BAD:
        client.write(line)
        answer = await client.take(lambda message: True)
        assert (answer["id"], answer["error"]["code"]) == (id, code), line[:90]
    client.write(ECHO % (b'"' + b"x" * 2**26 + b'"'))
    assert "64 MiB" in (await client.answer(None))["error"]["message"]

    assert text(await client.call("echo", "still here")) == "still here"
    assert server.called() == ["echo"] and not client.heard


async def test_a_message_with_no_id_gets_no_answer_and_has_no_effect(rig):
    server = await rig.fixture()
    await rig.apply()
    client = await rig.client()
    client.write({"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "pid"}})
    client.write({"jsonrpc": "2.0", "method": "notifications/nonesuch"})
    client.write({"jsonrpc": "2.0", "id": 5, "result": {}})
    client.write(b"\r")
    await client.call("echo")
    assert server.called() == ["echo"] and not client.heard


async def test_megabytes_on_one_line_go_both_ways(rig):
    await rig.fixture()
    await rig.apply()
    large = "é\n" * 2**20
    assert text(await (await rig.client()).call("echo", large)) == large


@pytest.mark.parametrize(
    ("tool", "argument"),
    [
        ("big", str(2**26)),
        ("raw", '{"jsonrpc":"2.0","id":ID,"result":{"cut":'),
        ("raw", '{"jsonrpc":"2.0","id":ID,"result":{"a":' + "[" * 50_000 + "]" * 50_000 + "}}"),
    ],
    ids=["oversized", "malformed", "nested"],
)
async def test_a_servers_unreadable_answer_fails_its_call_and_no_more(rig, tool, argument):
    await rig.fixture()
    await rig.apply()
    client = await rig.client()
    assert decision(await client.call(tool, argument))["code"] == "server.lost"
    assert text(await client.call("echo", "still here")) == "still here"


async def test_requests_already_sent_are_answered_after_the_input_ends(rig):
    server = await rig.fixture()
    await rig.apply()
    client = await rig.client()
    slow, asking = client.start("slow", "done"), client.start("elicit")
    client.writer.write_eof()
    await until(server.called)
    server.signal("release")
    assert text(await client.answer(slow)) == "done"
    assert "error" in json.loads(text(await client.answer(asking)))
    await client.serving


async def test_a_flood_toward_a_client_that_does_not_read_is_not_stored(rig):
    server = await rig.fixture()
    await rig.apply()
    client = await rig.client()
    client.writer.transport.pause_reading()
    tracemalloc.start()
    try:
        id = client.start("flood", "1000", _meta={"progressToken": 1})  # 100 MB of reports
        await until((server.folder / "reported").exists)
        assert tracemalloc.get_traced_memory()[1] < 30 * 2**20
    finally:
        tracemalloc.stop()
    client.writer.transport.resume_reading()
    assert text(await client.answer(id)) == "1000"


async def test_a_client_that_does_not_read_its_answers_is_cut_off(rig, monkeypatch):
    monkeypatch.setattr("narrows.adapters.mcp.lines._MAX_BACKLOG", 10 * 2**20)
    server = await rig.fixture()
    await rig.apply()
    client = await rig.client()
    client.writer.transport.pause_reading()
    for _ in range(12):
        client.start("big", str(2**20))
    await asyncio.wait_for(client.serving, 60)
    await until(lambda: not server.processes())


async def test_unanswered_requests_are_bounded(rig, monkeypatch):
    monkeypatch.setattr("narrows.adapters.mcp.session._MAX_BURDEN", 200 * 2**10)
    server = await rig.fixture()
    await rig.apply()
    client = await rig.client()
    ids = [client.start("slow") for _ in range(4)]
    assert "Too many" in (await client.answer(ids.pop()))["error"]["message"]
    server.signal("release")
    assert all(["result" in await client.answer(id) for id in ids])


async def test_a_peer_cannot_block_the_kernel_by_the_flags_of_a_shared_pipe():
    class Silent:
        def ended(self):
            pass

    source, sink = os.pipe()
    unused, _ = spare = os.pipe()
    lines = Lines(unused, sink, Silent())
    fcntl.fcntl(sink, fcntl.F_SETFL, 0)
    lines.send(b"x" * 2**24)  # nobody reads it
    assert lines.congested
    lines.close()
    for descriptor in (source, sink, *spare):
        os.close(descriptor)
