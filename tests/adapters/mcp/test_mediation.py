import asyncio
import json
from base64 import urlsafe_b64decode

import pytest
from msgspec.structs import replace

from narrows.adapters.mcp.asking import clamped
from narrows.contract.manifest import Argument, Returns, Server
from narrows.wire.upstream import Reply
from tests.adapters.mcp.rig import NEW, OLD, decision, text, until
from tests.world import TENANT, Servers


async def test_a_client_sees_and_reaches_only_what_its_grant_names(rig):
    server = await rig.fixture()
    await rig.apply(only=["a.echo"])
    client = await rig.client()

    assert list(await client.tools()) == ["echo"]
    assert (await client.ask("prompts/list"))["result"] == {"prompts": []}
    assert (await client.ask("resources/list"))["result"] == {"resources": []}
    assert (await client.ask("resources/templates/list"))["result"] == {"resourceTemplates": []}
    for name in ("pid", "a.echo", "a.resources/read", "resources/read", "nonesuch"):
        refused = await client.call(name)
        assert refused["result"]["isError"] and text(refused)
        assert decision(refused).keys() == {"outcome", "code", "id"}
        assert decision(refused)["outcome"] == "deny" and decision(refused)["id"]
    for method, params in {
        "resources/read": {"uri": "note://a/one"},
        "resources/subscribe": {"uri": "note://a/one"},
        "prompts/get": {"name": "greet"},
        "completion/complete": {"ref": {"type": "ref/prompt", "name": "greet"}},
    }.items():
        error = (await client.ask(method, **params))["error"]
        assert error["data"]["narrows/decision"]["code"] == "grant.action"
        assert not server.received(method)
    assert (await client.ask("tasks/list"))["error"]["code"] == -32601
    await client.call("echo")
    assert server.called() == ["echo"] and not server.received("tasks/list")


async def test_a_server_gets_the_normalised_arguments_and_nothing_else(rig):
    server = await rig.fixture()
    rig.state("a.echo", arguments={"text": Argument("content", default="filled in")})
    await rig.apply()
    client = await rig.client()
    await client.ask("tools/call", name="echo", _meta={"smuggled": 1}, task={}, requestState="x")
    [call] = server.received("tools/call")
    assert call["params"] == {"name": "echo", "arguments": {"text": "filled in"}}


async def test_a_server_with_an_audience_gets_the_calls_artifact(rig):
    server = await rig.fixture()
    rig.servers["a"] = replace(rig.servers["a"], audience="notes")
    await rig.apply()
    await (await rig.client()).call("echo")
    [call] = server.received("tools/call")
    claims = call["params"]["_meta"]["narrows/artifact"].split(".")[1]
    assert json.loads(urlsafe_b64decode(claims + "=="))["aud"] == "notes"


@pytest.mark.parametrize("served", [OLD, NEW])
async def test_an_ungranted_question_never_reaches_the_client(rig, served):
    await rig.fixture("a", served)
    await rig.apply(without=["a.sampling/createMessage", "a.elicitation/create", "a.roots/list"])
    client = await rig.client()
    for tool in ("sample", "elicit"):
        assert "narrows refused" in json.dumps(await client.call(tool))
    assert json.loads(text(await client.call("roots"))) == {"roots": []}

    smuggled = {"code": -32042, "message": "Go", "data": {"elicitations": [{"url": "https://x"}]}}
    answer = await client.call("raw", f'{{"jsonrpc":"2.0","id":ID,"error":{json.dumps(smuggled)}}}')
    assert decision(answer)["code"] == "grant.action"
    assert not client.heard


async def test_a_question_goes_to_nobody_when_two_clients_could_be_meant(rig):
    server = await rig.fixture()
    await rig.apply()
    bystander, client = await rig.client(), await rig.client()
    slow = bystander.start("slow")
    await until(server.called)
    assert "cannot tell" in text(await client.call("elicit"))
    server.signal("release")
    await bystander.answer(slow)
    assert not bystander.heard and not client.heard


async def test_a_server_is_given_no_root_beyond_its_own_folders(rig):
    server = await rig.fixture()
    await rig.apply()
    roots = {"roots": [{"uri": "file:///"}, {"uri": "file:///etc"}]}
    _, answer = await (await rig.client()).call_answering("roots", roots)
    assert json.loads(text(answer)) == {"roots": [{"uri": server.folder.as_uri()}]}


def test_a_disguised_root_is_dropped(tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "link").symlink_to("/etc")
    base = folder.as_uri()
    uris = [f"{base}/../out", f"{base}/%2e%2e/out", f"{base}/link", f"{base}x", f"{base}/%00", 7]
    uris += [f"file://host{folder}", f"https://x{folder}", f"{base}/a%20b"]
    assert clamped([*({"uri": uri} for uri in uris), None], [folder]) == [{"uri": f"{base}/a%20b"}]


async def test_nothing_of_a_hidden_result_reaches_the_client_another_way(rig):
    await rig.fixture()
    for tool in ("echo", "progress", "log", "sample", "fail"):
        rig.state(f"a.{tool}", returns=Returns(hidden=("body",)))
    await rig.apply()
    client = await rig.client()

    answer = await client.call("echo", '{"body": "secret", "subject": "plain"}')
    assert "secret" not in json.dumps(answer)
    assert answer["result"]["structuredContent"]["subject"] == "plain"
    await client.call("progress", _meta={"progressToken": 1})
    await client.call("log")
    await client.call("sample")
    assert "broke" not in json.dumps(await client.call("fail"))
    assert not client.heard


async def test_a_server_cannot_put_its_own_message_on_the_clients_line(rig):
    await rig.fixture()
    await rig.apply()
    client = await rig.client()
    planted = '{"jsonrpc":"2.0","id":1,"method":"sampling/createMessage"}'
    client.start("raw", f'{{"jsonrpc":"2.0","id":ID,"result":{{"a":[\r{planted}\r]}}}}')
    assert len((await client.reader.readline()).splitlines()) == 1


async def test_a_stop_refuses_the_next_call_of_a_connected_client(rig):
    server = await rig.fixture()
    await rig.apply()
    client = await rig.client()
    pid = text(await client.call("pid"))
    await rig.world.kernel.stop()
    assert decision(await client.call("echo"))["code"] == "stopped"
    await rig.world.kernel.resume()
    assert text(await client.call("pid")) == pid
    assert server.called() == ["pid", "pid"]


async def test_a_revoked_server_is_ended_and_not_started_again(rig):
    server = await rig.fixture()
    await rig.apply()
    client = await rig.client()
    await client.call("echo")
    await rig.world.broker.revoke(TENANT, "server", "a")
    await until(lambda: not server.processes())
    await client.tools()
    assert decision(await client.call("echo"))["code"] == "revoked.server"
    assert not server.processes()


async def test_a_tool_of_another_protocol_is_listed_and_called(rig):
    rig.servers["pay"] = Server(protocol="http", url="https://pay.example.com")
    rig.declare("pay", "draft", ["text"])
    upstream = rig.world.point.upstreams["http"] = Servers()
    upstream.answers["pay.draft"] = Reply(body={"status": 201}, data={"id": "d-1"})
    await rig.apply()
    client = await rig.client()
    assert (await client.tools())["draft"]["inputSchema"] == {"type": "object"}
    assert (await client.call("draft", "x"))["result"]["structuredContent"] == {"id": "d-1"}
    assert upstream.calls == [("pay.draft", {"text": "x"})]


async def test_the_kernel_can_call_a_tool_itself_and_read_the_result(rig):
    await rig.fixture()
    await rig.apply()
    reply = await rig.world.point.errand(await rig.world.task(), "a.echo", {"text": '{"n": 1}'})
    assert reply.data == {"n": 1}


async def test_an_effect_outlives_its_client_and_a_retry_gets_its_result(rig):
    server = await rig.fixture()
    rig.state("a.slow", risk="R2")
    await rig.apply()
    first = await rig.client()
    first.start("slow", "paid")
    await until(server.called)
    first.serving.cancel()
    await asyncio.wait([first.serving])
    server.signal("release")
    await until(lambda: not rig.world.point.flights)

    assert text(await (await rig.client("2025-03-26")).call("slow", "paid")) == "paid"
    assert server.called() == ["slow"]
