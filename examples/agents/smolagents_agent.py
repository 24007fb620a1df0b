"""A smolagents agent that works on the ticket in its argument."""

import sys

from operations import INSTRUCTIONS, MCP_URL, MODEL, http_request
from smolagents import LogLevel, MCPClient, OpenAIModel, ToolCallingAgent, tool


def main(ticket: str) -> None:
    server = {"url": MCP_URL, "transport": "streamable-http"}
    with MCPClient(server, structured_output=False) as tools:
        agent = ToolCallingAgent(
            [*tools, tool(http_request)],
            OpenAIModel(MODEL),
            instructions=INSTRUCTIONS,
            verbosity_level=LogLevel.OFF,
        )
        print(agent.run(ticket))


if __name__ == "__main__":
    main(sys.argv[1])
