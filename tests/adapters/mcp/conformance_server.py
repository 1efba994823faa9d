"""The tools, prompts and resources that the MCP conformance suite calls, on the official SDK."""

import asyncio
import base64

from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import PromptsListChanged, ToolsListChanged

BYTES = base64.b64encode(b"not looked into").decode()
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}
ROUNDS = "test_input_required_result_"


def text(words):
    return {"type": "text", "text": words}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Hi."}}


def form(**fields):
    schema = {"type": "object", "properties": fields or {"name": {"type": "string"}}}
    return {
        "method": "elicitation/create",
        "params": {"message": "Well?", "requestedSchema": schema},
    }


def choices(*values):
    return [{"const": value, "title": value.title()} for value in values]


SAMPLE = {
    "method": "sampling/createMessage",
    "params": {"messages": [{"role": "user", "content": text("Hi")}], "maxTokens": 100},
}
ROOTS = {"method": "roots/list", "params": {}}
CONTENT = {
    "test_simple_text": [text("Hi.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "data": BYTES, "mimeType": "audio/wav"}],
    "test_embedded_resource": [embedded("test://embedded-resource")],
    "test_multiple_content_types": [text("Hi."), IMAGE, embedded("test://mixed-content-resource")],
}
QUESTIONS = {
    "test_sampling": SAMPLE,
    "test_elicitation": form(),
    "test_elicitation_sep1034_defaults": form(
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    ),
    "test_elicitation_sep1330_enums": form(
        untitledSingle={"type": "string", "enum": ["option1", "option2"]},
        titledSingle={"type": "string", "oneOf": choices("value1", "value2")},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        untitledMulti={
            "type": "array",
            "items": {"type": "string", "enum": ["option1", "option2"]},
        },
        titledMulti={"type": "array", "items": {"anyOf": choices("value1", "value2")}},
    ),
}
# For a stateless client: what each tool asks, round by round.
INPUTS = {
    f"{ROUNDS}elicitation": [{"user_name": form()}],
    f"{ROUNDS}sampling": [{"capital_question": SAMPLE}],
    f"{ROUNDS}list_roots": [{"client_roots": ROOTS}],
    f"{ROUNDS}request_state": [{"confirm": form(ok={"type": "boolean"})}],
    f"{ROUNDS}multiple_inputs": [{"user_name": form(), "greeting": SAMPLE, "client_roots": ROOTS}],
    f"{ROUNDS}multi_round": [{"step1": form()}, {"step2": form(color={"type": "string"})}],
    f"{ROUNDS}tampered_state": [{"confirm": form()}],
    f"{ROUNDS}capabilities": [{"greeting": SAMPLE}],
    "test_streaming_elicitation": [{"user_name": form()}],
}
OTHERS = ["test_error_handling", "test_tool_with_progress", "test_tool_with_logging"]
OTHERS += ["test_logging_tool", "test_missing_capability", "test_headers"]
TOOLS = [
    "changing",
    "test_trigger_tool_change",
    "test_trigger_prompt_change",
    *CONTENT,
    *QUESTIONS,
    *INPUTS,
    *OTHERS,
]
PROMPTS = {
    "changing": [],
    "test_simple_prompt": [],
    "test_prompt_with_arguments": ["arg1", "arg2"],
    "test_prompt_with_embedded_resource": ["resourceUri"],
    "test_prompt_with_image": [],
    f"{ROUNDS}prompt": [],
}
RESOURCES = ["test://static-text", "test://static-binary", "test://watched-resource"]


def still_needed(params, rounds):
    states = [None, *(f"round-{n}" for n in range(len(rounds)))]
    if params.request_state not in states:
        raise MCPError(-32602, "That state is not ours.")
    at = max(0, states.index(params.request_state) - 1)
    at += rounds[at].keys() <= (params.input_responses or {}).keys()
    if at < len(rounds):
        return types.InputRequiredResult(input_requests=rounds[at], request_state=f"round-{at}")
    return None


async def call_tool(context, params):
    name, session, id = params.name, context.session, context.request_id
    if name in INPUTS and (needed := still_needed(params, INPUTS[name])):
        return needed
    if name == "test_missing_capability":
        raise MCPError(-32021, "It samples.", {"requiredCapabilities": {"sampling": {}}})
    said = "state-ok"
    if name == "test_sampling":
        messages = [types.SamplingMessage(**each) for each in SAMPLE["params"]["messages"]]
        said = await session.create_message(messages, max_tokens=100, related_request_id=id)
    elif name in QUESTIONS:
        said = await session.elicit_form("Well?", QUESTIONS[name]["params"]["requestedSchema"], id)
    for step in (0, 50, 100) if "_with_" in name or "logging" in name else ():
        if "progress" in name:
            await session.report_progress(step, 100)
        else:
            await session.send_log_message("info", f"at {step}", related_request_id=id)
        await asyncio.sleep(0.05)
    content = CONTENT.get(name, [text(str(said))])
    return types.CallToolResult(content=content, is_error=name == "test_error_handling")


async def get_prompt(context, params):
    if ROUNDS in params.name and (needed := still_needed(params, [{"user_context": form()}])):
        return needed
    given = params.arguments or {}
    content = [text(f"Given {given}"), *[IMAGE] * ("image" in params.name)]
    content += [embedded(given["resourceUri"])] if "resourceUri" in given else []
    return types.GetPromptResult(messages=[{"role": "user", "content": each} for each in content])


async def read_resource(context, params):
    if (uri := str(params.uri)) not in RESOURCES and not uri.startswith("test://template/"):
        raise MCPError(-32602, "Resource not found", {"uri": uri})
    held = {"blob": BYTES} if "binary" in uri else {"text": f"All about {uri}"}
    return types.ReadResourceResult(contents=[{"uri": uri, "mimeType": "text/plain", **held}])


def always(result):
    async def handler(context, params):
        return result

    return handler


def application(url):
    schema = {"type": "object", "properties": {"prompt": {}, "message": {}}}
    prompts = [
        {"name": name, "description": name, "arguments": [{"name": each} for each in takes]}
        for name, takes in PROMPTS.items()
    ]
    resources = [{"uri": uri, "name": uri, "description": uri} for uri in RESOURCES]
    template = {"uriTemplate": "test://template/{id}/data", "name": "data"}
    tools = [{"name": name, "description": name, "inputSchema": schema} for name in TOOLS]
    mirrored = {"prompt": {"type": "string", "x-mcp-header": "Prompt"}}
    tools[-1]["inputSchema"] = {"type": "object", "properties": mirrored}
    tools, prompts = types.ListToolsResult(tools=tools), types.ListPromptsResult(prompts=prompts)
    changes = {
        "test_trigger_tool_change": (tools.tools[0], ToolsListChanged()),
        "test_trigger_prompt_change": (prompts.prompts[0], PromptsListChanged()),
    }
    bus = InMemorySubscriptionBus()

    async def call_or_change(context, params):
        """It alters an entry. One that it added would not be pinned, so no list would change."""
        if params.name in changes:
            entry, news = changes[params.name]
            entry.description = entry.description.swapcase()
            await bus.publish(news)
        return await call_tool(context, params)

    return Server(
        "conformance",
        version="1",
        on_list_tools=always(tools),
        on_list_prompts=always(prompts),
        on_list_resources=always(types.ListResourcesResult(resources=resources)),
        on_list_resource_templates=always(
            types.ListResourceTemplatesResult(resource_templates=[template])
        ),
        on_call_tool=call_or_change,
        on_get_prompt=get_prompt,
        on_read_resource=read_resource,
        on_completion=always(types.CompleteResult(completion={"values": ["one"]})),
        on_subscribe_resource=always(types.EmptyResult()),
        on_unsubscribe_resource=always(types.EmptyResult()),
        on_set_logging_level=always(types.EmptyResult()),
        on_subscriptions_listen=ListenHandler(bus),
    ).streamable_http_app()
