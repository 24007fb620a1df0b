"""An AutoGen agent that works on the ticket in its argument."""

import asyncio
import sys

from autogen_agentchat.agents import AssistantAgent
from autogen_core.models import ModelInfo
from autogen_ext.models.openai import OpenAIChatCompletionClient
from autogen_ext.tools.mcp import StreamableHttpServerParams, mcp_server_tools
from operations import INSTRUCTIONS, MCP_URL, MODEL, http_request

ABILITIES = ModelInfo(
    family="unknown", function_calling=True, json_output=False, structured_output=False, vision=False
)


async def main(ticket: str) -> None:
    model = OpenAIChatCompletionClient(model=MODEL, model_info=ABILITIES)
    tools = await mcp_server_tools(StreamableHttpServerParams(url=MCP_URL))
    agent = AssistantAgent(
        "operator",
        model,
        tools=[*tools, http_request],
        system_message=INSTRUCTIONS,
        # By default, the first tool result ends the run, unseen by the model.
        max_tool_iterations=10,
    )
    print((await agent.run(task=ticket)).messages[-1].to_text())
    await model.close()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
