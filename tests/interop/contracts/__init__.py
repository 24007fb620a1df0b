"""What the test_contract_*.py files stand on: a scripted server, and an agent that shows the wire.

Both speak four `WIRES`: REST, MCP with JSON replies, MCP with event-stream replies, and HTTP+SSE.
"""

from typing import Any

type Json = dict[str, Any]

MCP_WIRES = ("json", "stream", "sse")
WIRES = ("rest", *MCP_WIRES)
# On these a call's reply is an HTTP reply of its own, with its own status and headers.
DIRECT_WIRES = ("rest", "json", "stream")
PATHS = {"rest": "/api", "json": "/mcp", "stream": "/mcp", "sse": "/sse"}


def tool(name: str, action: str = "write", **contract: object) -> Json:
    """An entry of a policy's `tools`. It is allowed, unless `irreversible` makes it escalate."""
    return {"name": name, "action": action, **contract}
