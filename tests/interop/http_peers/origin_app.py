"""An ASGI application that says what it received, and logs every path that reaches it."""

import gzip
import hashlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route, WebSocketRoute
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

FOLDER = Path(os.environ["ORIGIN_FOLDER"])


async def describe(request: Request) -> Response:
    digest, length = hashlib.sha256(), 0
    async for chunk in request.stream():
        digest.update(chunk)
        length += len(chunk)
    return JSONResponse({"length": length, "sha256": digest.hexdigest(), "headers": dict(request.headers)})


async def item(request: Request) -> Response:
    return JSONResponse({"id": request.path_params["id"], "query": request.url.query})


async def compressed(_: Request) -> Response:
    return Response(gzip.compress(b"squeezed " * 1000), headers={"Content-Encoding": "gzip"})


async def download(request: Request) -> Response:
    def megabytes() -> Iterator[bytes]:
        for index in range(request.path_params["megabytes"]):
            yield bytes([index]) * 1_000_000

    return StreamingResponse(megabytes(), media_type="application/octet-stream")


async def echo_socket(socket: WebSocket) -> None:
    await socket.accept()
    await socket.send_text("welcome")
    async for message in socket.iter_bytes():
        await socket.send_bytes(message)


async def git(request: Request) -> Response:
    """Hands the request to git's own CGI program."""
    cgi = {
        "PATH": os.environ["PATH"],
        "GIT_PROJECT_ROOT": str(FOLDER),
        "GIT_HTTP_EXPORT_ALL": "1",
        "PATH_INFO": "/" + request.path_params["rest"],
        "QUERY_STRING": request.url.query,
        "REQUEST_METHOD": request.method,
        "CONTENT_TYPE": request.headers.get("content-type", ""),
        "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
        "HTTP_GIT_PROTOCOL": request.headers.get("git-protocol", ""),
    }
    sent = await request.body()
    output = subprocess.run(["git", "http-backend"], input=sent, env=cgi, capture_output=True, check=True)
    head, _, body = output.stdout.partition(b"\r\n\r\n")
    return Response(body, headers=dict(line.split(": ", 1) for line in head.decode().split("\r\n")))


routes = Starlette(
    routes=[
        Route("/describe", describe, methods=["POST"]),
        Route("/roles", describe, methods=["POST"]),
        Route("/items/{id}", item),
        Route("/compressed", compressed),
        Route("/download/{megabytes:int}", download),
        Route("/git/{rest:path}", git, methods=["GET", "POST"]),
        WebSocketRoute("/sockets/{name}", echo_socket),
    ]
)


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    if "path" in scope:
        with (FOLDER / "requests.log").open("a") as log:
            print(scope["path"], file=log)
    await routes(scope, receive, send)
