"""A Google ADK agent that works on the ticket in its argument."""

import asyncio
import sys

from google.adk.agents import LlmAgent
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import InMemoryRunner
from google.adk.tools.mcp_tool.mcp_session_manager import StreamableHTTPConnectionParams
from google.adk.tools.mcp_tool.mcp_toolset import McpToolset
from operations import INSTRUCTIONS, MCP_URL, MODEL, TIMEOUT_SECONDS, http_request


async def main(ticket: str) -> None:
    connection = StreamableHTTPConnectionParams(url=MCP_URL, timeout=TIMEOUT_SECONDS)
    server = McpToolset(connection_params=connection)
    agent = LlmAgent(
        name="operator", model=OpenAILlm(model=MODEL), instruction=INSTRUCTIONS, tools=[server, http_request]
    )
    async with InMemoryRunner(agent) as runner:
        report = (await runner.run_debug(ticket, quiet=True))[-1].content
    if report and report.parts:
        print(report.parts[0].text)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
