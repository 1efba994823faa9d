import asyncio
import socket

import aiohttp
import anthropic
import openai
import pytest
import uvicorn
from aiohttp import web

from narrows.adapters.model.apis import CHAT, MESSAGES, RESPONSES
from narrows.adapters.model.proxy import ModelProxy
from narrows.adapters.model.question import read_question
from narrows.app.upstreams import model
from narrows.contract.bundle import DataClass, Model
from narrows.contract.constraint import Option
from narrows.contract.grant import Budget, Permit
from narrows.contract.pattern import Pattern
from tests.adapters.egress.rig import until
from tests.adapters.model.provider import KEY, Provider

HI = [{"role": "user", "content": "Hi"}]
ASK = {"model": "small", "messages": HI, "max_tokens": 100}
CENT_A_TOKEN = {"prices": {"small": {"input": "10000 USD", "output": "10000 USD"}}}


def clients(rig, key="placeholder", url=None):
    url = url or rig.model_url
    made = (
        openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0, organization="other"),
        anthropic.AsyncAnthropic(base_url=url, api_key=key, max_retries=0),
    )
    for client in made:
        rig.closing.push_async_callback(client.close)
    return made


def only(*values):
    return tuple(Option(Pattern("id", (value,))) for value in values)


async def test_the_official_clients_work_and_never_hold_the_key(rig):
    provider = await Provider().start(rig)
    gpt, claude = clients(rig)
    said = [
        (await gpt.chat.completions.create(**ASK)).choices[0].message.content,
        (await gpt.responses.create(model="small", input="Hi")).output_text,
        (await claude.messages.create(**ASK)).content[0].text,
    ]
    chunks = await gpt.chat.completions.create(**ASK, stream=True)
    said += [chunk.choices[0].delta.content async for chunk in chunks]
    events = await gpt.responses.create(model="small", input="Hi", stream=True)
    said += [event.delta async for event in events if event.type.endswith("delta")]
    async with claude.messages.stream(**ASK) as stream:
        said.append(await stream.get_final_text())
    assert said == ["Hello"] * 6
    assert (await claude.messages.count_tokens(model="small", messages=HI)).input_tokens == 30
    assert await rig.used("tokens") == 6 * 42
    for _, path, headers, _ in provider.site.seen:
        assert headers["x-api-key" if "messages" in path else "authorization"].endswith(KEY)
        assert "placeholder" not in str(headers) and "OpenAI-Organization" not in headers


async def test_an_answer_is_always_bounded(rig):
    provider = await Provider().start(rig, provider={"max_tokens": 50, "default_tokens": 20})
    gpt, _ = clients(rig)
    await gpt.chat.completions.create(**ASK)
    await gpt.responses.create(model="small", input="Hi")
    assert provider.requests[0]["max_tokens"] == 50
    assert provider.requests[1]["max_output_tokens"] == 20


@pytest.mark.parametrize(
    ("budget", "meter"),
    [(Budget(tokens=4000), "tokens"), (Budget(spend={"USD": 4000}), "spend:USD")],
)
async def test_parallel_calls_cannot_overspend(rig, budget, meter):
    price = dict.fromkeys(("input", "output", "cache_write"), "10000 USD")
    provider = await Provider().start(rig, provider={"prices": {"*": price}}, budget=budget)
    gpt, _ = clients(rig)
    provider.pause = asyncio.Event()
    calls = [asyncio.create_task(gpt.chat.completions.create(**ASK)) for _ in range(12)]
    await until(lambda: sum(call.done() for call in calls) + len(provider.requests) == 12)
    assert len(provider.requests) == 3
    provider.pause.set()
    results = await asyncio.gather(*calls, return_exceptions=True)
    codes = [each.code for each in results if isinstance(each, openai.PermissionDeniedError)]
    assert codes == [f"budget.{meter.partition(':')[0]}"] * 9
    assert await rig.used(meter) == 3 * 42


async def test_cached_input_has_its_own_price_and_money_is_rounded_up(rig):
    price = {"input": "10000 USD", "output": "0.01 USD", "cache_read": "1000 USD"}
    await Provider().start(rig, provider={"prices": {"*": price}})
    await clients(rig)[1].messages.create(**ASK)
    assert await rig.used("spend:USD") == 10 + 2 + 1


async def test_a_limit_on_spend_refuses_a_model_with_no_price(rig):
    provider = await Provider().start(
        rig, provider=CENT_A_TOKEN, budget=Budget(spend={"USD": 9999})
    )
    with pytest.raises(anthropic.PermissionDeniedError, match="has no price"):
        await clients(rig)[1].messages.create(**ASK | {"model": "large"})
    assert provider.requests == []


async def test_a_grant_pins_models_and_provider_tools(rig):
    permit = Permit({"model": only("small"), "features": only("web_search")})
    provider = await Provider().start(rig, permits={"model.call": (permit,)})
    gpt, _ = clients(rig)
    link = [{"role": "user", "content": [{"type": "input_image", "image_url": "https://a.test/x"}]}]
    for outside in ({"model": "large"}, {"tools": [{"type": "code_interpreter"}]}, {"input": link}):
        with pytest.raises(openai.PermissionDeniedError, match="does not name"):
            await gpt.responses.create(**{"model": "small", "input": "Hi"} | outside)
    assert provider.requests == []
    await gpt.responses.create(model="small", input="Hi", tools=[{"type": "web_search"}])


def said(block):
    return {"messages": [{"role": "user", "content": [block]}]}


URL = "https://a.test/?data"
BY_URL = {"type": "document", "source": {"type": "url", "url": URL}}


@pytest.mark.parametrize(
    ("api", "fields", "reaches"),
    [
        (CHAT, {"web_search_options": {}}, ["web_search_options"]),
        (CHAT, {"service_tier": "priority"}, ["service_tier"]),
        (CHAT, said({"type": "image_url", "image_url": {"url": URL}}), [URL]),
        (CHAT, said({"type": "tool_use", "image_url": URL}), [URL]),
        (
            CHAT,
            said({"type": "url_citation", "image_url": {"type": "url_citation", "url": URL}}),
            [URL],
        ),
        (CHAT, said({"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}), []),
        (CHAT, said({"type": "text", "text": URL}), []),
        (CHAT, {"tools": [{"type": "function", "function": {"parameters": {"url": URL}}}]}, []),
        (RESPONSES, {"tools": [{"type": "mcp", "server_url": URL}]}, ["mcp", URL]),
        (RESPONSES, {"previous_response_id": "r", "background": None}, ["previous_response_id"]),
        (RESPONSES, {"input": [{"id": "msg_1"}]}, ["item_reference"]),
        (RESPONSES, {"input": [{"content": [{"file_id": "f"}]}]}, ["file_id"]),
        (MESSAGES, {"mcp_servers": [{"url": URL}]}, ["mcp_servers"]),
        (MESSAGES, {"tools": [{"type": "web_fetch_20250910"}]}, ["web_fetch_20250910"]),
        (MESSAGES, {"tools": [{"name": "mine"}, {"type": "bash_20250124"}]}, []),
        (MESSAGES, said({"type": "tool_result", "content": [BY_URL]}), [URL]),
        (MESSAGES, said({"type": "tool_use", "input": {"url": URL}}), []),
    ],
)
def test_all_that_a_provider_would_reach_is_a_target(api, fields, reaches):
    arguments = read_question(api, {"model": "m"} | fields, Model()).arguments
    assert arguments["features"] + arguments["urls"] == reaches


async def test_a_class_reaches_the_model_only_if_it_may(rig):
    provider = await Provider().start(rig, classes={"finance": DataClass("operator")})
    await rig.world.broker.labels.spread(rig.task, frozenset({"finance"}))
    with pytest.raises(anthropic.PermissionDeniedError, match="holds finance"):
        await clients(rig)[1].messages.create(**ASK)
    assert provider.requests == []


async def test_an_unknown_path_is_refused_in_the_apis_own_shape(rig):
    provider = await Provider().start(rig)
    gpt, claude = clients(rig)
    with pytest.raises(openai.NotFoundError) as one:
        await gpt.files.list()
    with pytest.raises(anthropic.NotFoundError) as other:
        await claude.messages.batches.list()
    assert (one.value.code, other.value.body["error"]["type"]) == ("model.path", "not_found_error")
    assert provider.site.seen == []


@pytest.mark.parametrize(
    "body",
    [
        *("", "[]", '{"model": "a", "model": "b"}', '{"model": "a", "max_tokens": -1}'),
        *('{"model": "a", "n": "9"}', '{"model": "a", "tools": [1]}', "[" * 5000),
        '{"model": "a", "max_tokens": 1e999}',
    ],
    ids=lambda body: body[:40],
)
async def test_a_malformed_request_is_charged_and_not_sent(rig, body):
    provider = await Provider().start(rig)
    async with aiohttp.request("POST", rig.model_url + CHAT.path, data=body) as response:
        assert (await response.json())["error"]["code"] == "request.malformed"
    assert (provider.site.seen, await rig.used("calls")) == ([], 1)


@pytest.mark.parametrize("status", [400, 401, 429])
async def test_a_providers_error_costs_nothing_and_does_not_show_the_key(rig, status):
    provider = await Provider().start(rig)
    provider.instead = lambda: web.json_response({"error": {"message": KEY}}, status=status)
    with pytest.raises(openai.APIStatusError) as caught:
        await clients(rig)[0].chat.completions.create(**ASK)
    assert KEY not in caught.value.response.text
    assert await rig.used("tokens") == 0


async def test_the_key_does_not_follow_a_redirect(rig):
    provider = await Provider().start(rig)
    provider.instead = lambda: web.Response(status=307, headers={"Location": "/elsewhere"})
    with pytest.raises(openai.APIStatusError, match="redirect"):
        await clients(rig)[0].chat.completions.create(**ASK)
    assert len(provider.site.seen) == 1


async def test_a_stop_cuts_a_stream_and_its_reservation_stays_spent(rig):
    provider = await Provider().start(rig)
    provider.pause = asyncio.Event()
    events = await clients(rig)[1].messages.create(**ASK, stream=True)
    assert (await anext(events)).type == "message_start"
    await rig.world.kernel.stop()
    with pytest.raises(anthropic.APIStatusError, match="stopped"):
        await anext(events)
    assert await rig.used("tokens") > 1100


@pytest.mark.parametrize("stream", [False, True])
async def test_a_client_that_leaves_ends_its_call(rig, stream):
    provider = await Provider().start(rig)
    provider.pause = asyncio.Event()

    async def listen():
        async with aiohttp.request("POST", url, json=ASK | {"stream": stream}) as response:
            await response.read()

    url = rig.model_url + CHAT.path
    call = asyncio.create_task(listen())
    await until(lambda: provider.requests)
    call.cancel()
    await until(lambda: not rig.world.point.flights)


async def test_an_answer_that_is_left_costs_its_stated_input_and_the_most_output(rig):
    provider = await Provider().start(rig)
    provider.pause = asyncio.Event()
    async with await clients(rig)[1].messages.create(**ASK, stream=True) as events:
        await anext(events)
    await until(lambda: not rig.world.point.flights)
    assert await rig.used("tokens") == 30 + 100


async def test_a_client_that_leaves_at_the_last_event_pays_for_what_was_used(rig):
    provider = await Provider().start(rig)
    provider.lingers = True
    async with await clients(rig)[0].responses.create(model="small", stream=True) as events:
        while (await anext(events)).type != "response.completed":
            pass
    await until(lambda: not rig.world.point.flights)
    assert await rig.used("tokens") == 42


async def test_on_a_listener_the_api_key_is_a_tasks_credential(rig):
    provider = await Provider().start(rig)
    proxy = ModelProxy(rig.world.kernel.part(model.start), rig.world.broker.authenticate)
    server = uvicorn.Server(uvicorn.Config(proxy, lifespan="off", log_config=None, ws="none"))
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    serving = asyncio.create_task(server.serve([listener]))
    with pytest.raises(openai.AuthenticationError):
        await clients(rig, "guess", url)[0].chat.completions.create(**ASK)
    assert provider.requests == []
    gpt, claude = clients(rig, await rig.world.broker.credentials.issue(rig.task), url)
    await gpt.chat.completions.create(**ASK)
    await claude.messages.create(**ASK)
    assert await rig.used("tokens") == 2 * 42
    server.should_exit = True
    await serving
