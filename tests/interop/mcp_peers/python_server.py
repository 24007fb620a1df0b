"""The tool server on the current Python SDK."""

from mcp.server.caching import CacheHint
from mcp.server.mcpserver import Context, MCPServer
from starlette.applications import Starlette

from interop.mcp_peers.python_shared import RESOURCE, TOOLS_TO_CALL, await_progress_seen, marking_tool, serve


async def long_report(folder: str, context: Context) -> str:
    await context.report_progress(1, 2)
    return await await_progress_seen(folder)


def make_app(transport: str) -> Starlette:
    # A public list, so that it is the sidecar that has to make the filtered one private.
    server = MCPServer("ops", cache_hints={"tools/list": CacheHint(ttl_ms=60_000, scope="public")})
    for name in TOOLS_TO_CALL:
        server.add_tool(marking_tool(name), name)
    server.add_tool(long_report)
    server.resource(RESOURCE, name="handbook")(lambda: "Be careful.")
    if transport == "sse":
        return server.sse_app()
    return server.streamable_http_app(json_response=transport == "json")


if __name__ == "__main__":
    serve(make_app)
