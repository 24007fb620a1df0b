"""mcp_client.py URL TOOL RECORD: lists the tools and calls one, with the official MCP SDK."""

import asyncio
import json
import sys

from mcp import Client


async def main(url: str, tool: str, record: str) -> None:
    async with Client(url, read_timeout_seconds=60) as client:
        listed = await client.list_tools()
        result = await client.call_tool(tool, {"record": record})
    names = sorted(entry.name for entry in listed.tools)
    print(json.dumps({"tools": names, "result": result.model_dump(mode="json", by_alias=True)}))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
