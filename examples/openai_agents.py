"""pip install openai-agents"""

import asyncio

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI

from narrows.client import Client

set_tracing_disabled(True)  # traces would leave with no grant


async def main() -> None:
    async with Client.from_env() as kernel, kernel.task("clock") as task:
        openai = AsyncOpenAI(base_url=task.model_url, api_key=task.credential)
        model = OpenAIChatCompletionsModel("gpt-5-mini", openai)
        gateway = {"url": task.mcp_url, "headers": task.headers()}
        # A call may wait for an approval, which takes longer than the SDK's 5 seconds.
        async with MCPServerStreamableHttp(gateway, client_session_timeout_seconds=120) as tools:
            agent = Agent("clock", model=model, mcp_servers=[tools])
            print((await Runner.run(agent, "What time is it in Lisbon?")).final_output)


asyncio.run(main())
