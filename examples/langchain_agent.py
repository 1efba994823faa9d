"""pip install langchain langchain-openai langchain-mcp-adapters"""

import asyncio

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI

from narrows.client import Client


async def main() -> None:
    async with Client.from_env() as kernel, kernel.task("clock") as task:
        model = ChatOpenAI(model="gpt-5-mini", base_url=task.model_url, api_key=task.credential)
        gateway = {"transport": "streamable_http", "url": task.mcp_url, "headers": task.headers()}
        agent = create_agent(model, await MultiServerMCPClient({"narrows": gateway}).get_tools())
        state = await agent.ainvoke({"messages": "What time is it in Lisbon?"})
        print(state["messages"][-1].content)


asyncio.run(main())
