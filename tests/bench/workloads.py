"""The requests that are measured, and the policy that they are measured under."""

import json
from dataclasses import dataclass
from typing import Literal

ALLOWED_TOOL = "query_audit_log"
DENIED_TOOL = "drop_database"
# With the denied one, fifty tools.
ALLOWED_TOOLS = [ALLOWED_TOOL, *(f"tool_{index}" for index in range(48))]
QUERY = "select actor, action from events where day = 3"
# A TLS client that comes straight to the sidecar, without CONNECT, is taken to mean its name's port 443.
TLS_HOST, TLS_PORT = "localhost", 443


@dataclass(frozen=True)
class Workload:
    """`decision` is what the sidecar must make of the request."""

    path: str
    body: bytes | None
    decision: str = "allow"
    transport: Literal["plain", "https", "http2", "new-tls", "passthrough"] = "plain"
    # Whether the server writes a stream's events one at a time or all at once.
    events: Literal["apart", "together"] | None = None

    @property
    def is_tls(self) -> bool:
        return self.transport != "plain"

    @property
    def is_mcp(self) -> bool:
        return self.body is not None

    @property
    def is_large(self) -> bool:
        return len(self.body or b"") > 4096


def tool_call(tool: str, arguments: bytes) -> bytes:
    envelope = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"%b","arguments":%b}}'
    return envelope % (tool.encode(), arguments)


def _query_call(tool: str, size: int = 0) -> bytes:
    # A large one is lines of text with some escapes, as a file's content would be.
    line = f'{QUERY} -- "audited"\n'
    query = line * (size // (len(json.dumps(line)) - 2)) if size else QUERY
    return tool_call(tool, json.dumps({"query": query, "limit": 50}, separators=(",", ":")).encode())


WORKLOADS = {
    "small": Workload("/mcp", _query_call(ALLOWED_TOOL)),
    "rest": Workload(f"/{ALLOWED_TOOL}/42?limit=50", None),
    "https": Workload("/mcp", _query_call(ALLOWED_TOOL), transport="https"),
    "http2": Workload("/mcp", _query_call(ALLOWED_TOOL), transport="http2"),
    "new-tls": Workload("/mcp", _query_call(ALLOWED_TOOL), transport="new-tls"),
    "64kb": Workload("/mcp", _query_call(ALLOWED_TOOL, 64_000)),
    "1mb": Workload("/mcp", _query_call(ALLOWED_TOOL, 1_000_000)),
    "streams": Workload("/mcp", _query_call(ALLOWED_TOOL), events="apart"),
    "bursts": Workload("/mcp", _query_call(ALLOWED_TOOL), events="together"),
    "denials": Workload("/mcp", _query_call(DENIED_TOOL), "deny"),
    "passthrough": Workload("/mcp", _query_call(ALLOWED_TOOL), transport="passthrough"),
}


def policy_spec(is_mcp: bool, upstream_port: int) -> dict[str, list[object]]:
    return policy_spec_at(is_mcp, f"http://127.0.0.1:{upstream_port}")


def policy_spec_at(is_mcp: bool, origin: str) -> dict[str, list[object]]:
    """In production, where the reads are allowed and the delete is denied."""
    actions = dict.fromkeys(ALLOWED_TOOLS, "read") | {DENIED_TOOL: "delete"}
    server = {
        "name": "ops",
        "protocol": "mcp" if is_mcp else "http",
        "url": origin + ("/mcp" if is_mcp else ""),
        "dataClass": "internal",
        "tools": [
            {"name": name, "action": action}
            | ({} if is_mcp else {"method": "GET", "path": f"/{name}/{{id}}"})
            for name, action in actions.items()
        ],
    }
    return {"servers": [server]}
