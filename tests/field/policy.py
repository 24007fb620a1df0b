"""The ToolPolicy's spec for the scenarios' tools."""

from cluster.harness.kubectl import Manifest
from cluster.harness.policies import server

from .scenarios import DROP_MESSAGE, DROP_TABLE, MCP_ENVIRONMENT, TOOLS, Tool

# Longer than the 5 s after which several clients give up by default, and quicker than the usual 25 s.
HOLD = "8s"


def _labels(tool: Tool) -> Manifest:
    return {
        "name": tool.name,
        "action": tool.action,
        "dataClass": tool.data_class,
        "domain": tool.domain,
        "irreversible": tool.irreversible,
    }


def spec(agent_class: str, tools_url: str, tools_ca: str, model_host: str, model_port: int) -> Manifest:
    """For a namespace in development, so that each server's own environment counts."""
    tls = {"ca": tools_ca}
    listed = [_labels(tool) for tool in TOOLS if tool.environment == MCP_ENVIRONMENT]
    servers = [
        server("mcp", f"{tools_url}/mcp", listed, protocol="mcp", environment=MCP_ENVIRONMENT, tls=tls)
    ]
    for environment in sorted({tool.environment for tool in TOOLS}):
        routes = [
            {**_labels(tool), "method": tool.method, "path": f"/{tool.name}"}
            for tool in TOOLS
            if tool.environment == environment
        ]
        servers.append(
            server(environment, f"{tools_url}/{environment}", routes, environment=environment, tls=tls)
        )
    keep_tables = {
        "name": "keep-tables",
        "match": {"tools": [DROP_TABLE.name]},
        # With a condition, the tool stays in the list that the agent gets.
        "when": "!has(args.target) || args.target != 'scratch'",
        "decision": "deny",
        "message": DROP_MESSAGE,
    }
    return {
        "agentClass": agent_class,
        "approval": {"hold": HOLD},
        "servers": servers,
        "rules": [keep_tables],
        "passthrough": [{"host": model_host, "port": model_port}],
    }
