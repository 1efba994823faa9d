import json

import pytest

from tests.adapters.mcp.rig import META, NEW, OLD, REVISIONS, text, until

RICH = {
    "content": [{"type": "text", "text": "rich", "x-note": 1}],
    "structuredContent": {"big": 2**70, "small": 1e-7},
    "_meta": {"example.com/trace": "t-1"},
    "x-unknown": [None, {"a": "é"}],
}
SAMPLED = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hello"}}
ELICITED = {"action": "accept", "content": {"name": "Dana"}}


@pytest.mark.parametrize("served", REVISIONS)
async def test_a_client_of_any_revision_works_with_a_server_of_any(rig, served):
    await rig.fixture("a", served)
    await rig.apply()
    for revision in REVISIONS:
        client = await rig.client(revision)
        complete = {"resultType": "complete"} if revision == NEW else {}
        assert client.greeting["result"].get("protocolVersion", NEW) == revision
        assert (await client.call("rich"))["result"] == RICH | complete

        prompt = await client.ask("prompts/get", name="greet", arguments={"who": "Dana"})
        assert prompt["result"]["messages"][0]["content"]["text"] == "Greet Dana"
        read = (await client.ask("resources/read", uri="note://a/1"))["result"]
        assert read["contents"] == [{"uri": "note://a/1", "text": "from a"}]
        assert read.get("cacheScope") == ("private" if revision == NEW else None)
        ref, argument = {"type": "ref/prompt", "name": "greet"}, {"name": "who", "value": "D"}
        completed = await client.ask("completion/complete", ref=ref, argument=argument)
        assert completed["result"]["completion"]["values"] == ["Da"]
        assert (await client.call("fail"))["error"] == {"code": -32050, "message": "It broke."}
        await client.hang_up()


@pytest.mark.parametrize("served", [OLD, NEW])
@pytest.mark.parametrize("revision", [OLD, NEW])
async def test_a_question_reaches_the_client_and_its_answer_returns(rig, served, revision):
    server = await rig.fixture("a", served)
    await rig.apply()
    client = await rig.client(revision)

    question, answer = await client.call_answering("sample", SAMPLED)
    assert (question["method"], question["params"]["maxTokens"]) == ("sampling/createMessage", 9)
    assert json.loads(text(answer)) == SAMPLED
    question, answer = await client.call_answering("elicit", ELICITED)
    assert question["params"]["message"] == "Your name?"
    assert json.loads(text(answer)) == ELICITED
    fresh = [call for call in server.received("tools/call") if "requestState" not in call["params"]]
    assert len(fresh) == 2


@pytest.mark.parametrize("served", [OLD, NEW])
@pytest.mark.parametrize("revision", [OLD, NEW])
async def test_progress_logs_and_updates_cross_revisions(rig, served, revision):
    server = await rig.fixture("a", served)
    await rig.apply()
    client = await rig.client(revision)

    await client.call("progress", _meta={"progressToken": "mine"})
    assert [each["params"] for each in client.heard] == [
        {"progressToken": "mine", "progress": step, "message": f"step {step}"} for step in (0, 1)
    ]

    client.heard.clear()
    if revision == OLD:
        await client.ask("logging/setLevel", level="warning")
    await client.call("log", _meta={META + "logLevel": "warning"})
    assert [each["params"]["data"] for each in client.heard] == ["error"]

    if revision == NEW:
        id = await client.listen(resourceSubscriptions=["note://a/one"])
    else:
        assert (await client.ask("resources/subscribe", uri="note://a/one"))["result"] == {}
    await client.call("touch", "note://a/other")
    await client.call("touch", "note://a/one")
    updated = (await client.told("notifications/resources/updated"))["params"]
    stamp = {"_meta": {META + "subscriptionId": id}} if revision == NEW else {}
    assert updated == {"uri": "note://a/one"} | stamp

    if revision == NEW:
        client.cancel(id)
    else:
        await client.ask("resources/unsubscribe", uri="note://a/one")
    ending = "notifications/cancelled" if served == NEW else "resources/unsubscribe"
    await until(lambda: server.received(ending))


async def test_the_questions_of_one_round_come_together_under_their_own_keys(rig, monkeypatch):
    monkeypatch.setattr("narrows.adapters.mcp.exchange._GATHER_SECONDS", 1)
    server = await rig.fixture("a", NEW)
    await rig.apply()
    client = await rig.client(NEW)
    asked = {"who": {"method": "elicitation/create"}, "what": {"method": "sampling/createMessage"}}
    result = json.dumps({"resultType": "input_required", "inputRequests": asked})
    line = f'{{"jsonrpc":"2.0","id":ID,"result":{result}}}'
    needs = (await client.call("raw", line))["result"]
    assert needs["inputRequests"].keys() == asked.keys()

    answers = {"who": ELICITED, "what": SAMPLED}
    client.start("raw", line, requestState=needs["requestState"], inputResponses=answers)
    [retry] = await until(lambda: server.received("tools/call")[1:])
    assert retry["params"]["inputResponses"] == answers


async def test_a_request_state_works_once_and_only_for_its_own_request(rig):
    server = await rig.fixture()
    await rig.apply()
    client, other = await rig.client(NEW), await rig.client(NEW)
    needs = (await client.call("elicit"))["result"]
    retry = {
        "requestState": needs["requestState"],
        "inputResponses": dict.fromkeys(needs["inputRequests"], ELICITED),
    }

    assert "error" in await other.call("elicit", **retry)
    assert "error" in await client.call("elicit", "changed", **retry)
    assert json.loads(text(await client.call("elicit", **retry))) == ELICITED
    assert "error" in await client.call("elicit", **retry)
    assert server.called() == ["elicit"]


async def test_only_a_2025_03_26_client_may_send_a_batch(rig):
    server = await rig.fixture()
    await rig.apply()
    batch = [
        {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "pid"}},
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 2, "method": "ping"},
        7,
    ]
    later = await rig.client("2025-06-18")
    later.write(batch)
    assert (await later.answer(None))["error"]["code"] == -32600
    assert not server.called()

    client = await rig.client("2025-03-26")
    client.write(batch)
    answers = await client.take(lambda message: True)
    assert {each["id"]: "result" in each for each in answers} == {1: True, 2: True, None: False}


async def test_a_resource_link_becomes_text_only_for_a_client_that_has_none(rig):
    await rig.fixture()
    await rig.apply()
    assert text(await (await rig.client("2025-03-26")).call("link")) == "one: note://one"
    answer = await (await rig.client("2025-06-18")).call("link")
    assert answer["result"]["content"][0]["type"] == "resource_link"


async def test_an_unknown_revision_is_answered_with_the_known_ones(rig):
    await rig.fixture()
    await rig.apply()
    client = await rig.client("2031-01-01")
    assert client.greeting["result"]["protocolVersion"] == OLD
    terms = {META + "protocolVersion": "2031-01-01", META + "clientCapabilities": {}}
    error = (await client.ask("tools/list", _meta=terms))["error"]
    assert (error["code"], NEW in error["data"]["supported"]) == (-32022, True)


@pytest.mark.parametrize("manner", ["deaf", "brittle"])
async def test_a_server_that_ignores_or_dies_of_discover_still_starts(rig, manner, monkeypatch):
    monkeypatch.setattr("narrows.adapters.mcp.connection._PATIENCE_SECONDS", 0.2)
    (await rig.fixture()).signal(manner)
    await rig.apply()
    assert text(await (await rig.client(NEW)).call("echo", "hi")) == "hi"
