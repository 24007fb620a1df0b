"""The requests that are measured, and the policy that they are measured under."""

import json
from dataclasses import dataclass

ALLOWED_TOOL = "query_audit_log"
DENIED_TOOL = "drop_database"
# With the denied one, fifty tools.
ALLOWED_TOOLS = [ALLOWED_TOOL, *(f"tool_{index}" for index in range(48))]
QUERY = "select actor, action from events where day = 3"


@dataclass(frozen=True)
class Workload:
    """`decision` is what the sidecar must make of the request."""

    path: str
    body: bytes | None
    decision: str = "allow"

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
    "64kb": Workload("/mcp", _query_call(ALLOWED_TOOL, 64_000)),
    "1mb": Workload("/mcp", _query_call(ALLOWED_TOOL, 1_000_000)),
    "denials": Workload("/mcp", _query_call(DENIED_TOOL), "deny"),
}


def policy_spec(is_mcp: bool, upstream_port: int) -> dict[str, list[object]]:
    """In production, where the reads are allowed and the delete is denied."""
    actions = dict.fromkeys(ALLOWED_TOOLS, "read") | {DENIED_TOOL: "delete"}
    server = {
        "name": "ops",
        "protocol": "mcp" if is_mcp else "http",
        "url": f"http://127.0.0.1:{upstream_port}" + ("/mcp" if is_mcp else ""),
        "dataClass": "internal",
        "tools": [
            {"name": name, "action": action}
            | ({} if is_mcp else {"method": "GET", "path": f"/{name}/{{id}}"})
            for name, action in actions.items()
        ],
    }
    return {"servers": [server]}
