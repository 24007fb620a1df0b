"""The scripted agent on version 1 of the Python SDK."""

from functools import partial

from mcp import ClientSession
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from pydantic import AnyUrl

from interop.mcp_peers.python_shared import (
    RESOURCE,
    TOOLS_TO_CALL,
    Job,
    Report,
    answer_jobs,
    mark_progress,
    on_the_wire,
)


async def converse(job: Job) -> Report:
    arguments = {"folder": job["folder"]}
    transport = sse_client(job["url"]) if job["transport"] == "sse" else streamable_http_client(job["url"])
    async with transport as streams, ClientSession(streams[0], streams[1]) as session:
        report: Report = {"revision": (await session.initialize()).protocolVersion}
        if "held" in job:
            held = session.call_tool(job["held"], arguments, progress_callback=partial(mark_progress, job))
            return report | {"held": on_the_wire(await held)}
        report["list"] = on_the_wire(await session.list_tools())
        for name in TOOLS_TO_CALL:
            report[name] = on_the_wire(await session.call_tool(name, arguments))
        report["resource"] = on_the_wire(await session.read_resource(AnyUrl(RESOURCE)))
        if job["transport"] != "json":
            on_progress = partial(mark_progress, job)
            result = await session.call_tool("long_report", arguments, progress_callback=on_progress)
            report["long_report"] = on_the_wire(result)
        return report


if __name__ == "__main__":
    answer_jobs(converse)
