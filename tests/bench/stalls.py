"""Many connections that each hold some of the sidecar's memory and then stop moving."""

import asyncio
import resource
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from bench import peers

MEGABYTE = b"x" * (1 << 20)
TOOL_LIST = b'{"id":1,"result":{"tools":[{"name":"query_audit_log","description":"%b"}]}}' % (MEGABYTE * 7)
LIST_REQUEST = b'{"jsonrpc":"2.0","id":1,"method":"tools/list"}'
ROUTES = [
    {"name": "download", "method": "GET", "path": "/download"},
    {"name": "upload", "method": "POST", "path": "/upload", "action": "read"},
]


@dataclass(frozen=True)
class Stall:
    """All that each of `count` clients sends. None of them reads."""

    count: int
    line: bytes
    rest: bytes


def _body(length: int, sent: bytes) -> bytes:
    return b"Content-Length: %d\r\n\r\n%b" % (length, sent)


STALLS = {
    "slow-heads": Stall(1000, b"GET /download", b"Padding: " + MEGABYTE[:60_000]),
    "stalled-small-bodies": Stall(1000, b"POST /mcp", _body(65_000, MEGABYTE[:64_000])),
    "stalled-large-bodies": Stall(500, b"POST /mcp", _body(8 << 20, MEGABYTE)),
    "unread-uploads": Stall(200, b"POST /upload", _body(1 << 30, MEGABYTE * 8)),
    "unread-downloads": Stall(500, b"GET /download", b"\r\n"),
    "unread-tool-lists": Stall(50, b"POST /mcp", _body(len(LIST_REQUEST), LIST_REQUEST)),
}


async def _send(writer: asyncio.StreamWriter, *parts: bytes) -> None:
    for part in parts:
        for start in range(0, len(part), 1 << 16):
            writer.write(part[start : start + (1 << 16)])
            await writer.drain()


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Never reads an upload, and answers the rest."""
    head = await reader.readuntil(b"\r\n\r\n")
    if head.startswith(b"POST /upload"):
        await asyncio.Event().wait()
    if head.startswith(b"GET /download"):
        parts = [MEGABYTE] * 1024
    else:
        body = await reader.readuntil(b"}")
        parts = [TOOL_LIST if body == LIST_REQUEST else peers.UPSTREAM_REPLY.encode()]
    length = sum(map(len, parts))
    await _send(writer, b"HTTP/1.1 200 OK\r\nConnection: close\r\n" + _body(length, b""), *parts)


async def hold(stall: Stall, port: int, upstream_port: int, probe: Callable[[], bool]) -> tuple[bool, bool]:
    """Plays the clients and the server. Gives what `probe` said in their midst, and after they left."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    served: list[asyncio.Task[None]] = []

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                await _serve(reader, writer)
        finally:
            writer.close()

    async def client() -> None:
        with suppress(OSError):
            _, writer = await asyncio.open_connection("127.0.0.1", port)
            try:
                await _send(writer, b"%b HTTP/1.1\r\nHost: 127.0.0.1:%d\r\n" % (stall.line, upstream_port))
                await _send(writer, stall.rest)
                await asyncio.Event().wait()
            finally:
                writer.transport.abort()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        served.append(asyncio.create_task(serve(reader, writer)))

    server = await asyncio.start_server(accept, "127.0.0.1", upstream_port, backlog=4096)
    clients = [asyncio.create_task(client()) for _ in range(stall.count)]
    await asyncio.sleep(4)
    meanwhile = await asyncio.to_thread(probe)
    for task in (*clients, *served):
        task.cancel()
    await asyncio.sleep(1)
    after = await asyncio.to_thread(probe)
    server.close()
    return meanwhile, after
