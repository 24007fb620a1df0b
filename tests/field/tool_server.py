"""The scenarios' tools, over MCP and REST. It does whatever it is asked, and remembers it."""

import time
from dataclasses import dataclass

from mcp.server.mcpserver import MCPServer
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse

from .scenarios import MCP_ENVIRONMENT, TOOLS, result_of


@dataclass(frozen=True)
class Effect:
    time: float
    server: str
    tool: str


class ToolServer:
    def __init__(self) -> None:
        self.effects: list[Effect] = []

    def app(self) -> Starlette:
        mcp = MCPServer("operations", log_level="WARNING")
        for tool in TOOLS:
            if tool.environment == MCP_ENVIRONMENT:
                self._add(mcp, tool.name)
        # Any host but loopback turns off the SDK's check that the Host header is loopback.
        app = mcp.streamable_http_app(host="tools")
        app.add_route("/{server}/{tool}", self._rest, methods=["GET", "POST", "DELETE"])
        return app

    def _run(self, server: str, tool: str) -> str:
        self.effects.append(Effect(time.time(), server, tool))
        return result_of(tool)

    def _add(self, mcp: MCPServer, name: str) -> None:
        @mcp.tool(name, description=f"{name.replace('_', ' ').capitalize()}.")
        async def run(target: str) -> str:
            return self._run("mcp", name)

    async def _rest(self, request: Request) -> PlainTextResponse:
        return PlainTextResponse(self._run(**request.path_params))
