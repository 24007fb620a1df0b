"""A PydanticAI agent that works on the ticket in its argument."""

import asyncio
import sys

from operations import INSTRUCTIONS, MCP_URL, MODEL, TIMEOUT_SECONDS, http_request
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel


async def main(ticket: str) -> None:
    # By default, a tool's second error in a row ends the run.
    server = MCPToolset(MCP_URL, tool_error_behavior="failed", init_timeout=TIMEOUT_SECONDS)
    agent = Agent(OpenAIChatModel(MODEL), instructions=INSTRUCTIONS, tools=[http_request], toolsets=[server])
    print((await agent.run(ticket)).output)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
