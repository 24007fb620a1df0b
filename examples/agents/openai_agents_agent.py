"""An OpenAI Agents SDK agent that works on the ticket in its argument."""

import asyncio
import sys

from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI
from operations import INSTRUCTIONS, MCP_URL, MODEL, TIMEOUT_SECONDS, http_request


async def main(ticket: str) -> None:
    # By default, a call may take 5 s, and a call of a tool that is not listed ends the run.
    server = MCPServerStreamableHttp(
        {"url": MCP_URL, "timeout": TIMEOUT_SECONDS}, client_session_timeout_seconds=TIMEOUT_SECONDS
    )
    settings = RunConfig(tool_not_found_behavior="return_error_to_model")
    async with server:
        agent = Agent(
            name="operator",
            instructions=INSTRUCTIONS,
            model=OpenAIChatCompletionsModel(MODEL, AsyncOpenAI()),
            tools=[function_tool(http_request)],
            mcp_servers=[server],
        )
        print((await Runner.run(agent, ticket, run_config=settings)).final_output)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
