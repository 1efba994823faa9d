import asyncio
import json

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client
from msgspec.structs import replace
from starlette.routing import Route

from narrows.adapters.mcp import streamable
from narrows.adapters.mcp.streamable import Streamable
from tests.adapters.mcp.rig import META, NEW, OLD, REVISIONS, text, until
from tests.gateway import served
from tests.world import TENANT


class Caller:
    def __init__(self, site, credential, revision):
        self.site, self.revision = site, revision
        self.headers = {"Authorization": f"Bearer {credential}", "MCP-Protocol-Version": revision}

    async def open(self):
        if self.revision != NEW:
            response = await self.post(self.request("initialize", protocolVersion=self.revision))
            assert (await response.json())["result"]["protocolVersion"] == self.revision
            self.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
        return self

    def request(self, method, id=1, **params):
        if self.revision == NEW:
            terms = {META + "protocolVersion": NEW, META + "clientCapabilities": {}}
            params["_meta"] = params.get("_meta", {}) | terms
        return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}

    def tool(self, name, words="", **params):
        return self.request("tools/call", name=name, arguments={"text": words}, **params)

    async def post(self, message, **changed):
        headers = dict(self.headers)
        if self.revision == NEW and isinstance(message, dict):
            headers |= {"Mcp-Method": message["method"], "Mcp-Name": message["params"].get("name")}
        headers |= {name.replace("_", "-"): value for name, value in changed.items()}
        headers = {name: value for name, value in headers.items() if value is not None}
        return await self.site.post("/mcp", "", message, **headers)

    def send(self, verb):
        return self.site.http.request(verb, f"{self.site.url}/mcp", headers=self.headers)


@pytest.fixture
async def site(rig):
    def routes(site):
        application = Streamable(site.kernel.point, rig.gateway, site.gate)
        site.closing.callback(application.close)
        return [Route("/mcp", application)]

    async def caller(revision=OLD, task=None):
        site.last = task or await rig.world.task()
        credential = await rig.world.broker.credentials.issue(site.last)
        return await Caller(site, credential, revision).open()

    server = await rig.fixture()
    rig.state("a.slow", risk="R2")
    await rig.apply()
    async with served(rig.world, routes) as site:
        site.server, site.caller = server, caller
        yield site


def events(body):
    return [json.loads(line[6:]) for line in body.splitlines() if line.startswith("data: ")]


@pytest.mark.parametrize("revision", REVISIONS)
async def test_an_answer_is_json_unless_something_comes_before_it(site, revision):
    caller = await site.caller(revision)
    plain = await caller.post(caller.tool("echo", "a\nb"))
    assert (plain.content_type, text(await plain.json())) == ("application/json", "a\nb")
    streamed = await caller.post(caller.tool("progress", _meta={"progressToken": "p"}))
    *reports, answer = events(await streamed.text())
    assert {report["params"]["progressToken"] for report in reports} == {"p"}
    assert (streamed.content_type, answer["id"]) == ("text/event-stream", 1)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_official_client_lists_calls_and_is_asked(site, mode):
    async def elicited(context, params):
        return mcp.types.ElicitResult(action="accept", content={"name": "Dana"})

    headers = {"Authorization": (await site.caller(NEW)).headers["Authorization"]}
    async with httpx2.AsyncClient(headers=headers, timeout=60) as http:
        transport = streamable_http_client(f"{site.url}/mcp", http_client=http)
        async with mcp.Client(transport, mode=mode, elicitation_callback=elicited) as client:
            assert client.protocol_version == (OLD if mode == "legacy" else NEW)
            assert "echo" in [tool.name for tool in (await client.list_tools()).tools]
            assert "Dana" in (await client.call_tool("elicit", {"text": ""})).content[0].text


@pytest.mark.parametrize(
    "changed",
    [
        {"Mcp_Name": "pid"},
        {"Mcp_Name": None},
        {"Mcp_Name": "=?base64?ZWNob?="},
        {"Mcp_Method": "tools/list"},
        {"MCP_Protocol_Version": OLD},
    ],
)
async def test_headers_that_differ_from_the_body_are_refused(site, changed):
    caller = await site.caller(NEW)
    response = await caller.post(caller.tool("echo"), **changed)
    assert (response.status, (await response.json())["error"]["code"]) == (400, -32020)
    assert not site.server.called()
    assert (await caller.post(caller.tool("echo"), Mcp_Name="=?base64?ZWNobw==?=")).status == 200


async def test_another_sites_page_is_refused(site):
    caller = await site.caller()
    for origin in "https://evil.example", "null", f"{site.url}0":
        assert (await caller.post(caller.tool("echo"), Origin=origin)).status == 403
    assert not site.server.called()
    assert (await caller.post(caller.tool("echo"), Origin=site.url)).status == 200


async def test_a_session_is_of_use_only_with_its_own_tasks_credential(site):
    caller, task, other = await site.caller(), site.last, await site.caller()
    stolen = caller.headers["Mcp-Session-Id"]
    assert (await other.post(other.tool("echo"), Mcp_Session_Id=stolen)).status == 404
    assert (await caller.post(caller.tool("echo"), Authorization=None)).status == 401
    assert (await caller.post(caller.tool("echo"), Mcp_Session_Id=None)).status == 400
    assert not site.server.called()
    refreshed = await site.caller(task=task)
    assert (await refreshed.post(caller.tool("echo"), Mcp_Session_Id=stolen)).status == 200
    async with caller.send("DELETE"):
        assert (await caller.post(caller.tool("echo"))).status == 404


@pytest.mark.parametrize("revision", [OLD, NEW])
async def test_a_call_is_judged_by_the_roles_of_its_own_sign_in(site, rig, revision, monkeypatch):
    """Clients share a task, and a session that is kept in use outlasts any sign-in."""
    judged, call = [], rig.world.point.call

    def note(task, *given, **options):
        judged.append(task.roles)
        return call(task, *given, **options)

    monkeypatch.setattr(rig.world.point, "call", note)
    task = await rig.world.task()
    then = await site.caller(revision, replace(task, roles=frozenset({"finance"})))
    await then.post(then.tool("echo"))
    now = await site.caller(revision, task)
    await now.post(now.tool("echo"), Mcp_Session_Id=then.headers.get("Mcp-Session-Id"))
    await now.post(now.tool("echo"))
    assert judged[0] == {"finance"}
    assert set(judged[1:]) == {frozenset()}


async def test_a_batch_is_answered_in_one_and_a_notification_with_nothing(site):
    caller = await site.caller("2025-03-26")
    answers = await (
        await caller.post([caller.tool("echo", "a"), caller.request("ping", 2)])
    ).json()
    assert {answer["id"] for answer in answers} == {1, 2}
    told = await caller.post({"jsonrpc": "2.0", "method": "notifications/initialized"})
    assert (told.status, await told.text()) == (202, "")


@pytest.mark.parametrize("revision", [OLD, NEW])
@pytest.mark.parametrize(
    "body", [b"", b"{", b"7", b"[]", b'{"id":1,"id":2}', b'{"id":1,"method":[]}']
)
async def test_a_bad_body_gets_an_error_and_costs_a_call(site, revision, body):
    caller = await site.caller(revision)
    response = await caller.post(body)
    assert (response.status, "error" in await response.json()) == (400, True)
    assert (await site.world.kernel.steward.describe(site.last))["used"] == {"calls": 1}


@pytest.mark.parametrize("revision", [OLD, NEW])
async def test_an_effect_whose_client_hung_up_is_kept_for_the_retry(site, revision):
    caller = await site.caller(revision)
    call = asyncio.create_task(caller.post(caller.tool("slow", "go")))
    await until(site.server.called)
    call.cancel()
    for _ in range(2):
        await caller.post(caller.request("prompts/list"))
    site.server.signal("release")
    await until(lambda: not site.world.point.flights)
    assert not (await (await caller.post(caller.tool("slow", "go"))).json())["result"].get(
        "isError"
    )
    assert site.server.called() == ["slow"]


async def test_a_listener_hears_of_a_change_and_is_closed_with_its_task(site, rig):
    caller = await site.caller()
    await caller.post(caller.tool("echo"))
    async with asyncio.timeout(60), caller.send("GET") as stream:
        await rig.apply(without=["a.echo"])
        while b"tools/list_changed" not in await stream.content.readline():
            pass
        await site.world.broker.end(TENANT, site.last.id)
        await stream.read()
    await until(lambda: not site.server.processes())


async def test_sessions_are_bounded_and_share_their_tasks_servers(site, monkeypatch):
    monkeypatch.setattr(streamable, "MAX_SESSIONS", 2)
    first, pids = await site.caller(), set()
    for _ in range(3):
        caller = await site.caller(task=site.last)
        pids.add(text(await (await caller.post(caller.tool("pid"))).json()))
    assert (len(pids), (await first.post(first.tool("pid"))).status) == (1, 404)
