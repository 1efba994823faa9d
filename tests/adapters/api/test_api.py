import asyncio
import json

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from narrows.app import resource_api
from narrows.client import Denied, Failed, Pending
from narrows.contract.bundle import OPERATOR
from narrows.wire.roles import Unreachable
from narrows.wire.upstream import Reply
from tests.adapters.mcp.rig import until
from tests.gateway import hosted, served
from tests.world import TENANT

CONFIG = """
[model]
url = "%s"

[servers.mail]
url = "https://mail.example/mcp"
audience = "mail"
tools.read = { risk = "R1", args = { id = "content" }, returns = { class = "finance" } }
tools.send = { args = { to = "email" } }
tools.wipe = {}

[servers.other]
command = ["other"]
tools.ping = { risk = "R0" }

[classes.finance]
may_reach = { model = true }

[grants.default]
allow = { "mail.read" = {}, "mail.send" = { to = ["*@a.example"] }, "other.ping" = {} }
"""


@pytest.fixture
async def site(world):
    async def provider(request):
        usage = {"prompt_tokens": 3, "completion_tokens": 4, "input_tokens": 3, "output_tokens": 4}
        return JSONResponse({"path": request.url.path, "usage": usage})

    routes = [Route("/{path:path}", provider, methods=["POST"])]
    async with hosted(lambda _: Starlette(routes=routes)) as url:
        await world.apply(CONFIG % url)
        async with served(world) as site:
            yield site


async def test_a_call_gives_data_or_says_why_not(site):
    task, answers = await site.task(), site.world.servers.answers
    answers["other.ping"] = {"n": [1]}
    assert await task.call("other.ping") == {"n": [1]}
    answers["other.ping"] = Reply(data="full", failed=True)
    with pytest.raises(Failed, match="full"):
        await task.call("other.ping")
    with pytest.raises(Denied) as raised:
        await task.call("mail.wipe")
    assert (raised.value.code, "--suggest" in raised.value.remedy) == ("grant.action", True)
    assert raised.value.id


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"action": 1}',
        b'{"action": "other.ping", "action": "x"}',
        b"\xff",
        b"[" * 9999,
    ],
)
async def test_a_bad_body_is_refused_and_costs_a_call(site, body):
    task = await site.task()
    response = await site.post("/api/v1/call", task.credential, body)
    assert (response.status, (await response.json())["code"]) == (400, "request.malformed")
    assert (await task.describe())["used"] == {"calls": 1}


@pytest.mark.parametrize(
    "path", ["/api/v1/call", "/mcp", "/model/v1/messages", "/a2a/x", "/access/v1/evaluation"]
)
async def test_no_route_answers_without_a_credential(site, path):
    for credential in "", "narrows_guess", f"narrows_resource_{TENANT}_guess":
        assert (await site.post(path, credential, {"action": "other.ping"})).status == 401
    assert not site.world.servers.calls


async def test_the_model_is_reached_by_either_kind_of_sdk_and_metered(site):
    task = await site.task()
    child = await task.delegate([], tokens=50_000)
    asked = {"model": "m", "messages": [], "max_tokens": 10}
    for path, reached in ("/chat/completions", "/v1/chat/completions"), ("/v1/messages",) * 2:
        response = await site.post(f"/model{path}", "", asked, x_api_key=child.credential)
        assert (await response.json())["path"] == reached
    assert (await child.describe())["used"]["tokens"] == 14
    with pytest.raises(Denied, match="its own proxy"):
        await task.call("model.call", model="m")


async def test_an_effect_whose_caller_left_is_not_sent_again(site):
    task, release = await site.task(), asyncio.Event()
    site.world.servers.answers["mail.send"] = lambda _: release.wait()
    call = asyncio.create_task(task.call("mail.send", to="x@a.example"))
    await until(lambda: site.world.servers.calls)
    call.cancel()
    await task.describe()
    await task.describe()
    release.set()
    await until(lambda: not site.world.point.flights)
    assert await task.call("mail.send", to="x@a.example") is True
    assert len(site.world.servers.calls) == 1


async def test_waiting_costs_nothing_and_can_time_out(site):
    task = await site.task()
    with pytest.raises(Pending) as raised:
        await task.call("mail.send", to="x@b.example")
    with pytest.raises(TimeoutError):
        await raised.value.wait(timeout=0.2)
    assert (await task.describe())["used"] == {"calls": 1}
    await site.world.broker.stop(TENANT)
    with pytest.raises(Denied, match="stopped"):
        await raised.value.wait()


async def test_a_client_cannot_shed_its_classes_by_ending_a_shared_task(site):
    bundle = await site.world.kernel.bundles.current(TENANT)
    task = await site.adopt(await site.world.broker.tasks.shared(bundle, "default", "a", OPERATOR))
    with pytest.raises(Denied) as raised:
        await task.end()
    assert (raised.value.code, (await task.describe())["state"]) == ("task.shared", "live")


async def evaluate(site, credential, task, action, **arguments):
    server, name = action.split(".")
    asked = {
        "subject": {"type": "task", "id": task.id, "properties": {"role": "admin"}},
        "resource": {"type": "server", "id": server},
        "action": {"name": name, "properties": arguments},
        "context": {"approved": True},
    }
    response = await site.post("/access/v1/evaluation", credential, asked, X_Request_ID="r-1")
    assert response.headers["X-Request-ID"] == "r-1"
    said = await response.json()
    return response.status, said.get("decision"), said.get("context", said)["code"]


async def test_authzen_answers_as_a_call_would_be_decided_and_sends_nothing(site):
    task = await site.task()

    async def ask(action, **arguments):
        return await evaluate(site, task.credential, task, action, **arguments)

    assert await ask("mail.send", to="x@a.example") == (200, True, "")
    assert await ask("mail.send", to="x@b.example") == (200, False, "needs.endorse")
    assert await ask("mail.wipe") == (200, False, "grant.action")
    assert await ask("mail.read", id="1") == (200, True, "")
    assert await ask("mail.send", to="x@a.example") == (200, False, "needs.declassify")
    await site.world.broker.revoke(TENANT, "task", task.id)
    assert await ask("other.ping") == (200, False, "revoked.task")
    assert not site.world.servers.calls


async def test_authzen_tells_a_caller_only_of_its_own_task_or_resource(site):
    task, other = await site.task(), await site.task()
    resource = await resource_api.enrol(site.world.kernel, TENANT, "mail")
    assert await evaluate(site, other.credential, task, "mail.read") == (
        403,
        None,
        "credential.subject",
    )
    assert await evaluate(site, resource, task, "mail.read") == (200, True, "")
    assert await evaluate(site, resource, task, "other.ping") == (200, False, "credential.audience")
    assert (await site.post("/access/v1/evaluation", resource, {"subject": {}})).status == 400
    async with site.http.get(f"{site.url}/.well-known/authzen-configuration") as response:
        found = json.loads(await response.read())
    assert found["access_evaluation_endpoint"] == f"{site.url}/access/v1/evaluation"


async def test_authzen_allows_no_more_than_a_call_while_control_is_away(site):
    async def unreachable(tenant):
        raise Unreachable("kernel.control_unreachable", "Control cannot be reached.")

    async def ask(action, **arguments):
        return (await evaluate(site, task.credential, task, action, **arguments))[1:]

    task = await site.task()
    site.world.kernel.control.current = unreachable
    assert await ask("mail.send", to="x@a.example") == (False, "kernel.control_unreachable")
    site.world.advance(61)
    assert await ask("mail.read", id="1") == (False, "kernel.lease_in_grace")
    assert await ask("other.ping") == (True, "")
    site.world.advance(30)
    assert await ask("other.ping") == (None, "kernel.lease_expired")  # not even admitted
