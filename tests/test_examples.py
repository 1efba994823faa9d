"""Each example as it is shipped, on its own framework, against a model that follows a script."""

import asyncio
import json

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from narrows.testing import narrows_kernel  # noqa: F401
from tests.gateway import hosted
from tests.project import BIN, REPOSITORY

EXAMPLES = REPOSITORY / "examples"


class Model:
    """Calls the first tool that it is offered, then says what came back."""

    def __init__(self):
        self.asked = []

    async def complete(self, request):
        self.asked.append((request.headers["authorization"], asked := await request.json()))
        message, finish = {"content": json.dumps(asked["messages"][-1]["content"])}, "stop"
        if asked["messages"][-1]["role"] != "tool":
            name = asked["tools"][0]["function"]["name"]
            function = {"name": name, "arguments": '{"timezone": "Europe/Lisbon"}'}
            message = {"tool_calls": [{"id": "1", "type": "function", "function": function}]}
            finish = "tool_calls"
        choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", **message}}
        usage = {"prompt_tokens": 5, "completion_tokens": 5, "total_tokens": 10}
        about = {"id": "1", "object": "chat.completion", "created": 1, "model": asked["model"]}
        return JSONResponse({**about, "choices": [choice], "usage": usage})


@pytest.mark.parametrize("example", sorted(file.stem for file in EXAMPLES.glob("*.py")))
async def test_an_example_reaches_its_tool_and_its_model_through_the_kernel(
    example,
    narrows_kernel,  # noqa: F811
):
    model = Model()
    routes = [Route("/v1/chat/completions", model.complete, methods=["POST"])]
    async with hosted(lambda _: Starlette(routes=routes)) as url:
        config = (EXAMPLES / "narrows.toml").read_text().replace("https://api.openai.com", url)
        installed = f'["{BIN}/mcp-server-time"]\nsandbox = "none"'
        config = config.replace('["uvx", "mcp-server-time"]', installed)
        assert url in config and installed in config
        narrows_kernel.apply(text=config)
        narrows_kernel.secret("model-key", "the-real-key")
        python, script = REPOSITORY / ".tools" / example / "bin/python", EXAMPLES / f"{example}.py"
        run = await asyncio.create_subprocess_exec(python, script, stdout=asyncio.subprocess.PIPE)
        said = (await run.communicate())[0].decode()

    assert run.returncode == 0
    assert "Europe/Lisbon" in said and "datetime" in said
    for key, asked in model.asked:
        assert [tool["function"]["name"] for tool in asked["tools"]] == ["get_current_time"]
        assert (key, "narrows_" in json.dumps(asked)) == ("Bearer the-real-key", False)
    decided = [(each["action"], each["outcome"]) for each in narrows_kernel.decisions()]
    assert decided == [(a, "allow") for a in ("model.call", "time.get_current_time", "model.call")]
