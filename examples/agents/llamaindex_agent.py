"""A LlamaIndex agent that works on the ticket in its argument."""

import asyncio
import sys

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai_like import OpenAILike
from llama_index.tools.mcp import BasicMCPClient, McpToolSpec
from operations import INSTRUCTIONS, MCP_URL, MODEL, MODEL_URL, http_request


async def main(ticket: str) -> None:
    model = OpenAILike(model=MODEL, api_base=MODEL_URL, is_chat_model=True, is_function_calling_model=True)
    tools = await McpToolSpec(BasicMCPClient(MCP_URL)).to_tool_list_async()
    agent = FunctionAgent(llm=model, tools=[*tools, http_request], system_prompt=INSTRUCTIONS)
    print(await agent.run(user_msg=ticket))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
