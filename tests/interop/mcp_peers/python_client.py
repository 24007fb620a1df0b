"""The scripted agent on the current Python SDK."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import mcp_types as types
from mcp import Client, ClientSession
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp_types.version import LATEST_HANDSHAKE_VERSION, MODERN_PROTOCOL_VERSIONS

from interop.mcp_peers.python_shared import (
    RESOURCE,
    TOOLS_TO_CALL,
    Job,
    Report,
    answer_jobs,
    mark_progress,
    on_the_wire,
)


@asynccontextmanager
async def connect(job: Job) -> AsyncIterator[ClientSession]:
    transport = (sse_client if job["transport"] == "sse" else streamable_http_client)(job["url"])
    if job["revision"] in (LATEST_HANDSHAKE_VERSION, *MODERN_PROTOCOL_VERSIONS):
        # Against a server that knows only the handshake, the default mode probes and then falls back.
        default_mode = job["revision"] in MODERN_PROTOCOL_VERSIONS or job["server"].endswith("-v1")
        async with Client(transport, mode="auto" if default_mode else "legacy") as client:
            yield client.session
        return
    # The SDK offers only its newest revision, so an older one takes a handshake by hand.
    async with transport as (incoming, outgoing), ClientSession(incoming, outgoing) as session:
        offer = types.InitializeRequestParams(
            protocol_version=job["revision"],
            capabilities=types.ClientCapabilities(),
            client_info=types.Implementation(name="agent", version="1"),
        )
        session.adopt(
            await session.send_request(types.InitializeRequest(params=offer), types.InitializeResult)
        )
        await session.send_notification(types.InitializedNotification())
        yield session


async def converse(job: Job) -> Report:
    arguments = {"folder": job["folder"]}
    async with connect(job) as session:
        report: Report = {"revision": session.protocol_version}
        if "held" in job:
            held = session.call_tool(job["held"], arguments, progress_callback=partial(mark_progress, job))
            return report | {"held": on_the_wire(await held)}
        report["list"] = on_the_wire(await session.list_tools())
        for name in TOOLS_TO_CALL:
            report[name] = on_the_wire(await session.call_tool(name, arguments))
        report["resource"] = on_the_wire(await session.read_resource(RESOURCE))
        if job["transport"] != "json":
            on_progress = partial(mark_progress, job)
            result = await session.call_tool("long_report", arguments, progress_callback=on_progress)
            report["long_report"] = on_the_wire(result)
        return report


if __name__ == "__main__":
    answer_jobs(converse)
