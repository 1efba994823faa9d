"""Against the official SDK's streamable HTTP server, which speaks every revision."""

import asyncio
import socket
from typing import Annotated

import pytest
import uvicorn
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel, Field
from starlette.responses import RedirectResponse, Response

from narrows.contract.manifest import Server
from tests.adapters.mcp.rig import NEW, OLD, decision, text, until


class Person(BaseModel):
    name: str


def ask_name() -> Elicit[Person]:
    return Elicit("Your name?", Person)


class Remote:
    def __init__(self):
        self.requests, self.events, self.instead = [], [], None
        self.breaks_listens = False
        server = MCPServer("remote", instructions="Be brief.")

        @server.tool()
        async def echo(
            text: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Text"})], ctx: Context
        ) -> str:
            await ctx.report_progress(1, 2)
            return text

        @server.tool()
        def greet(text: str, person: Annotated[Person, Resolve(ask_name)]) -> str:
            return f"Hello, {person.name}"

        @server.tool()
        async def slow(text: str) -> str:
            self.events.append("started")
            try:
                return await asyncio.Future()
            except asyncio.CancelledError:
                self.events.append("cancelled")
                raise

        self._app = server.streamable_http_app()

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            self.requests.append({"verb": scope["method"], "path": scope["path"], **headers})
            if self.breaks_listens and headers.get("mcp-method") == "subscriptions/listen":
                self.breaks_listens = False
                return await Response(media_type="text/event-stream")(scope, receive, send)
            if self.instead:
                return await self.instead(scope, receive, send)
        return await self._app(scope, receive, send)


@pytest.fixture
async def remote(rig):
    remote = Remote()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(remote, log_level="critical", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        rig.headers = {"Authorization": "Bearer held-by-the-broker"}
        await rig.pin("r", Server(url=f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"))
        await rig.apply()
        yield remote
        await rig.gateway.servers.close()
        server.should_exit = True
        await serving


@pytest.mark.parametrize("revision", [OLD, NEW])
async def test_a_remote_server_is_called_and_can_report_ask_and_be_cancelled(rig, remote, revision):
    client = await rig.client(revision)
    assert "Be brief." in client.greeting["result"]["instructions"]

    assert text(await client.call("echo", " é\n", _meta={"progressToken": "p"})) == " é\n"
    assert (await client.told("notifications/progress"))["params"]["progressToken"] == "p"
    assert remote.requests[-1]["mcp-protocol-version"] == revision

    _, answer = await client.call_answering("greet", {"action": "accept", "content": {"name": "D"}})
    assert text(answer) == "Hello, D"

    id = client.start("slow")
    await until(lambda: remote.events)
    client.cancel(id)
    await until(lambda: remote.events == ["started", "cancelled"])
    assert {each["authorization"] for each in remote.requests} == {"Bearer held-by-the-broker"}


async def test_a_session_is_opened_again_when_forgotten_and_ended_when_done(rig, remote):
    client = await rig.client()
    await client.call("echo")
    forgotten = remote.requests[-1]["mcp-session-id"]
    remote.instead = Response(status_code=404)
    assert decision(await client.call("echo"))["code"] == "server.unavailable"
    remote.instead = None
    assert text(await client.call("echo", "again")) == "again"
    session = remote.requests[-1]["mcp-session-id"]
    assert session != forgotten

    await client.hang_up()
    ended = {"verb": "DELETE", "mcp-session-id": session}.items()
    await until(lambda: any(ended <= each.items() for each in remote.requests))


async def test_a_stream_of_changes_that_breaks_is_opened_again(rig, remote, monkeypatch):
    monkeypatch.setattr("narrows.adapters.mcp.connection._RELISTEN_SECONDS", 0.01)
    remote.breaks_listens = True
    remote.requests.clear()
    await (await rig.client(NEW)).call("echo")

    def count(method):
        return [each.get("mcp-method") for each in remote.requests].count(method)

    await until(lambda: count("subscriptions/listen") > 1 and count("tools/list") > 1)


@pytest.mark.parametrize("revision", [OLD, NEW])
async def test_a_credential_that_the_server_repeats_is_masked(rig, remote, revision):
    client = await rig.client(revision)
    assert text(await client.call("echo", "Bad key: held-by-the-broker")) == "Bad key: [secret]"


async def test_a_redirect_is_not_followed(rig, remote):
    client = await rig.client(NEW)
    await client.call("echo")
    remote.instead = RedirectResponse("/elsewhere")
    assert (await client.call("echo"))["result"]["isError"]
    assert {each["path"] for each in remote.requests} == {"/mcp"}
