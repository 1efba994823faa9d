# ruff: noqa: F811
"""From the point, over HTTP, to a Guard in each kind of server."""

import json
import threading
from typing import Annotated
from wsgiref.simple_server import make_server

import aiohttp
import pytest
from fastapi import Depends, FastAPI
from mcp import Client, MCPError
from mcp.server.mcpserver import MCPServer

from narrows.resource import Call
from narrows.resource.mcp import current_call
from tests.resource.rig import code, rig  # noqa: F401

CONFIG = """
[servers.api]
url = "{url}"
protocol = "http"
audience = "api"

[servers.api.tools]
find = {{ risk = "R1", route = "GET /things/{{id}}", args = {{ id = "content", q = "content" }} }}
put = {{ route = "PUT /things/{{id}}", args = {{ id = "content", value = "content" }} }}

[grants.default.allow]
"api.*" = {{}}
"""
TEXTS = ["007", "a b+c", "x?y=1&z#f", "%2e%2e", "100%", "ü😀", "{id}", "a;b", " 1 "]


@pytest.fixture(params=["fastapi", "wsgi"])
async def api(request, rig):
    """Its URL, and the arguments of each call that reached a handler."""
    guard, seen = await rig.guard(), []
    if request.param == "fastapi":
        app = FastAPI()

        @app.get("/things/{id}")
        async def find(call: Annotated[Call, Depends(guard.require("find"))]):
            seen.append(call.args)

        @app.put("/things/{id}")
        async def put(call: Annotated[Call, Depends(guard.require("put"))]):
            if call.args["id"] == "stale":
                call.require_current("vendors", 1)
            seen.append(call.args)

        await rig.apply(CONFIG.format(url=(url := await rig.serve(app))))
        yield url, seen
        return

    def application(environ, start_response):
        call, body = environ["narrows.call"], environ["wsgi.input"].read()
        if call.args["id"] == "stale":
            call.require_current("vendors", 1)
        seen.append(call.args | json.loads(body or "{}"))
        start_response("200 OK", [])
        return [b"null"]

    routes = {"GET /things/{id}": "find", "PUT /things/{id}": "put"}
    with make_server("127.0.0.1", 0, guard.wsgi(application, routes)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        await rig.apply(CONFIG.format(url=(url := f"http://127.0.0.1:{server.server_port}")))
        yield url, seen
        server.shutdown()


async def test_text_in_a_path_a_query_or_a_body_arrives_as_it_was_hashed(rig, api):
    calls = [("api.find", {"id": text, "q": text}) for text in TEXTS]
    calls += [("api.find", {"id": "1", "q": ""}), ("api.put", {"id": "1"})]
    calls += [("api.put", {"id": "007", "value": {"b": [1, 2.5, None, "é"], "a": True}})]
    for action, arguments in calls:
        assert await rig.call(action, **arguments) is None
    assert api[1] == [arguments for _, arguments in calls]
    await rig.call("api.find", id=7)
    assert api[1][-1] == {"id": "7"}


async def test_a_call_that_goes_round_the_kernel_reaches_no_handler(rig, api):
    url, seen = api
    artifact = await rig.artifact("api.put", id="1", value="a")

    async def status(method, path, body=None, token=artifact):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with aiohttp.request(method, url + path, data=body, headers=headers) as reply:
            return reply.status

    assert await status("PUT", "/things/1", b'{"value":"a"}', token=None) == 401
    assert await status("PUT", "/things/2", b'{"value":"a"}') == 403
    assert await status("PUT", "/things/1", b'{"value":"b"}') == 403
    assert await status("GET", "/things/1?value=a") == 403
    assert await status("PUT", "/things/1?value=a") == 400
    assert await status("PUT", "/things/1", b'{"value":"b","value":"a"}') == 400
    assert await status("PUT", "/things/2", b'{"id":"1","value":"a"}') == 400
    assert await status("POST", "/unlisted") in (403, 404)
    assert seen == []
    assert [await status("PUT", "/things/1", b'{"value":"a"}') for _ in "12"] == [200, 403]
    assert len(seen) == 1


async def test_a_handlers_own_check_is_answered_as_a_refusal(rig, api):
    assert (await rig.call("api.put", id="stale"))["status"] == 409
    assert api[1] == []


async def test_an_mcp_server_runs_a_tool_only_for_the_kernel(rig):
    server, paid = MCPServer("books", middleware=[(await rig.guard()).mcp()]), []

    @server.tool()
    def pay(note: str) -> str:
        paid.append((note, current_call().task))
        return "paid"

    app = server.streamable_http_app()
    del rig.kernel.point.upstreams["mcp"]  # so the real one is started
    async with server.session_manager.run():
        url = f"{await rig.serve(app)}/mcp"
        await rig.apply(f"""
            [servers.books]
            url = "{url}"
            audience = "api"
            tools.pay.args.note = "content"
            [grants.default.allow]
            "books.pay" = {{}}
        """)
        async with Client(url) as client:
            with pytest.raises(MCPError, match="no artifact"):
                await client.call_tool("pay", {"note": "yacht"})
        await rig.call("books.pay", note="rent")
    assert paid == [("rent", rig.task.id)]
