"""The tool server on version 1 of the Python SDK."""

from mcp.server.fastmcp import Context, FastMCP
from mcp.server.session import ServerSession
from starlette.applications import Starlette

from interop.mcp_peers.python_shared import RESOURCE, TOOLS_TO_CALL, await_progress_seen, marking_tool, serve


async def long_report(folder: str, context: Context[ServerSession, None]) -> str:
    await context.report_progress(1, 2)
    return await await_progress_seen(folder)


def make_app(transport: str) -> Starlette:
    server = FastMCP("ops", json_response=transport == "json")
    for name in TOOLS_TO_CALL:
        server.add_tool(marking_tool(name), name)
    server.add_tool(long_report)
    server.resource(RESOURCE, name="handbook")(lambda: "Be careful.")
    if transport == "sse":
        return server.sse_app()
    return server.streamable_http_app()


if __name__ == "__main__":
    serve(make_app)
