# ruff: noqa: F811
import asyncio

import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

from narrows.contract.canonical import MAX_BYTES
from narrows.wire.dialer import Dialer
from tests.resource.rig import closed_port, code, refusal, rig  # noqa: F401
from tests.world import TENANT

CONFIG = """
[servers.api]
url = "URL/v1/"
protocol = "http"
headers = { Authorization = { secret = "key", prefix = "Bearer " } }

[servers.api.tools]
get = { risk = "R1", route = "GET /things/{id}", args = { id = "content", tag = "content" } }
put = { route = "PUT /things/{id}", args = { id = "content", note = "content" } }

[grants.default.allow]
"api.*" = {}
"""


@pytest.fixture
async def seen(rig):
    requests = []
    answers = {
        "moved": RedirectResponse("/v1/things/elsewhere", 307),
        "huge": Response(b"x" * (MAX_BYTES + 1)),
        "echo": JSONResponse({"why": "Bad key: Bearer a-long/s3cret"}, 401),
        "busy": Response("slow", 504),
        "absent": JSONResponse({"why": "gone"}, 404),
    }

    async def app(scope, receive, send):
        request = Request(scope, receive)
        sent = (scope["raw_path"], scope["query_string"], await request.body())
        requests.append((*sent, request.headers["authorization"]))
        await answers.get(scope["path"].split("/")[-1], JSONResponse({"ok": 1}))(
            scope, receive, send
        )

    await rig.kernel.broker.secrets.set(TENANT, "key", "s3cret")
    await rig.apply(CONFIG.replace("URL", await rig.serve(app)))
    return requests


async def test_a_call_goes_by_its_route_with_the_brokers_credential(rig, seen):
    assert await rig.call("api.get", id="a?b", tag=["x&y", 2]) == {"ok": 1}
    await rig.call("api.put", id=7, note="é")
    assert seen == [
        (b"/v1/things/a%3Fb", b"tag=x%26y&tag=2", b"", "Bearer s3cret"),
        (b"/v1/things/7", b"", '{"note":"é"}'.encode(), "Bearer s3cret"),
    ]


async def test_a_credential_that_the_api_repeats_does_not_reach_the_agent(rig, seen):
    await rig.kernel.broker.secrets.set(TENANT, "key", "a-long/s3cret")
    assert (await rig.call("api.get", id="echo"))["error"] == {"why": "Bad key: Bearer [secret]"}


async def test_a_path_parameter_cannot_pick_another_route(rig, seen):
    for id in ("", ".", "..", "../admin", "a/b", "a\\b", "..;", "a\r\nb", None):
        assert await code(rig.call("api.put", id=id)) == "request.target"
    assert await code(rig.call("api.put", id="1", admin=True)) == "request.schema"
    assert seen == []


async def test_no_redirect_is_followed_and_no_reply_is_unbounded(rig, seen):
    assert await code(rig.call("api.get", id="moved")) == "network.redirect"
    assert await code(rig.call("api.get", id="huge")) == "server.too_large"
    assert len(seen) == 2


async def test_an_effect_is_sent_again_only_if_it_is_known_not_to_have_happened(rig, seen):
    for _ in "12":
        assert await rig.call("api.put", id="absent") == {"status": 404, "error": {"why": "gone"}}
    codes = [await code(rig.call("api.put", id="busy")) for _ in "12"]
    assert (codes, len(seen)) == (["server.failed", "needs.approve"], 3)


async def test_an_effect_whose_connection_drops_is_sent_once(rig):
    heard = []

    async def drop(reader, writer):
        heard.append(await reader.readline())
        writer.close()

    async with await asyncio.start_server(drop, "127.0.0.1", 0) as server:
        await rig.kernel.broker.secrets.set(TENANT, "key", "s3cret")
        port = server.sockets[0].getsockname()[1]
        await rig.apply(CONFIG.replace("URL", f"http://127.0.0.1:{port}"))
        codes = [await code(rig.call("api.put", id="1")) for _ in "12"]
    assert (codes, len(heard)) == (["server.failed", "needs.approve"], 1)


async def test_what_was_never_sent_can_be_sent_again(rig):
    await rig.apply(CONFIG.replace("URL", f"http://127.0.0.1:{closed_port()}"))
    assert [await code(rig.call("api.put", id="1")) for _ in "12"] == ["secret.missing"] * 2
    await rig.kernel.broker.secrets.set(TENANT, "key", "s3cret")
    assert [await code(rig.call("api.put", id="1")) for _ in "12"] == ["network.unreachable"] * 2


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("PUT /things/{id}", "PUT /things/{other}", "none of its `args`"),
        ("PUT /things/{id}", "PUT /things?id={id}", "no query"),
        ('protocol = "http"', 'protocol = "http"\naudience = "api"', "holds the artifact"),
    ],
)
async def test_apply_refuses_a_route_that_cannot_work(rig, old, new, said):
    config = CONFIG.replace("URL", "https://api.example.com").replace(old, new)
    assert said in str(await refusal(rig.apply(config)))


async def test_an_effect_that_is_still_being_dialled_is_not_sent_after_a_stop(
    rig, seen, monkeypatch
):
    resolve = Dialer.resolve

    async def slowly(*given):
        await rig.kernel.stop()
        return await resolve(*given)

    monkeypatch.setattr(Dialer, "resolve", slowly)
    assert await code(rig.call("api.put", id="1")) == "stopped"
    assert seen == []
