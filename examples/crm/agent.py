"""agent.py [TOOL NAME=VALUE...]: stands in for a model. It lists the MCP tools at $CRM_URL, or calls one.

It has no token, and knows nothing of Callward.
"""

import json
import os
import sys
from typing import Any
from urllib.request import Request, urlopen


def ask(method: str, **params: object) -> Any:
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    with urlopen(Request(f"{os.environ['CRM_URL']}/mcp", json.dumps(message).encode(), headers)) as reply:
        return json.load(reply)["result"]


def list_tools() -> None:
    for tool in ask("tools/list")["tools"]:
        print(f"{tool['name']}({', '.join(sorted(tool['inputSchema']['properties']))})")


def call_tool(name: str, *words: str) -> None:
    pairs = (word.split("=", 1) for word in words)
    arguments = {field: int(value) if value.isdecimal() else value for field, value in pairs}
    for part in ask("tools/call", name=name, arguments=arguments)["content"]:
        print(part["text"])


if __name__ == "__main__":
    if sys.argv[1:]:
        call_tool(*sys.argv[1:])
    else:
        list_tools()
