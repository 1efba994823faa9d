"""pip install 'pydantic-ai-slim[mcp,openai]'"""

import asyncio

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from narrows.client import Client


async def main() -> None:
    async with Client.from_env() as kernel, kernel.task("clock") as task:
        provider = OpenAIProvider(base_url=task.model_url, api_key=task.credential)
        tools = MCPToolset(task.mcp_url, headers=task.headers(), init_timeout=60)
        agent = Agent(OpenAIChatModel("gpt-5-mini", provider=provider), toolsets=[tools])
        print((await agent.run("What time is it in Lisbon?")).output)


asyncio.run(main())
