"""A LangGraph agent that works on the ticket in its argument."""

import asyncio
import sys

from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI
from operations import INSTRUCTIONS, MCP_URL, MODEL, http_request


async def main(ticket: str) -> None:
    client = MultiServerMCPClient({"ops": {"transport": "streamable_http", "url": MCP_URL}})
    agent = create_agent(
        ChatOpenAI(model=MODEL), [*await client.get_tools(), http_request], system_prompt=INSTRUCTIONS
    )
    state = await agent.ainvoke({"messages": [{"role": "user", "content": ticket}]})
    print(state["messages"][-1].content)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
