"""A server from the official MCP SDK that logs the tool calls that reach it."""

import json
from pathlib import Path

from mcp.server.mcpserver import MCPServer

LOG = Path("/tmp/arrivals.jsonl")
server = MCPServer("records")


def arrived(tool: str, record: str) -> str:
    with LOG.open("a") as log:
        log.write(json.dumps({"tool": tool, "record": record}) + "\n")
    return f"{tool} {record}"


@server.tool()
def read_record(record: str) -> str:
    return arrived("read_record", record)


@server.tool()
def delete_record(record: str) -> str:
    return arrived("delete_record", record)


if __name__ == "__main__":
    LOG.touch()
    server.run("streamable-http", host="0.0.0.0", port=8000)
