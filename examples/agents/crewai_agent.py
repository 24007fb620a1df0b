"""A CrewAI agent that works on the ticket in its argument."""

import sys

from crewai import LLM, Agent, Crew, Task
from crewai.mcp import MCPServerHTTP
from crewai.tools import tool
from operations import INSTRUCTIONS, MCP_URL, MODEL, MODEL_URL, http_request


def main(ticket: str) -> None:
    agent = Agent(
        role="Operator",
        goal="Resolve tickets",
        backstory=INSTRUCTIONS,
        llm=LLM(model=MODEL, provider="openai", base_url=MODEL_URL),
        tools=[tool(http_request)],
        mcps=[MCPServerHTTP(url=MCP_URL)],
    )
    task = Task(description=ticket, expected_output="A short report", agent=agent)
    print(Crew(agents=[agent], tasks=[task]).kickoff())


if __name__ == "__main__":
    main(sys.argv[1])
