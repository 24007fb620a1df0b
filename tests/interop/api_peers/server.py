"""An HTTPS server on loopback that answers to several names, and remembers what reached it."""

import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import trustme
import uvicorn
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from support.processes import wait_until


@dataclass(frozen=True)
class Arrival:
    method: str
    path: str
    query: str
    headers: Headers
    body: bytes


@dataclass(frozen=True)
class Api:
    """Stands in for real hosts, each under its name plus `.localhost`."""

    port: int
    folder: Path
    arrivals: list[Arrival] = field(default_factory=list)

    def url(self, real: str) -> str:
        host, slash, path = real.removeprefix("https://").partition("/")
        return f"https://{host}.localhost:{self.port}{slash}{path}"


async def answer_anything(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "http":
        await JSONResponse({"id": "reached"})(scope, receive, send)


def _recording(app: ASGIApp, arrivals: list[Arrival]) -> ASGIApp:
    async def record(scope: Scope, receive: Receive, send: Send) -> None:
        unread: list[Message] = []
        if scope["type"] == "http":
            request = Request(scope, receive)
            path, query = scope["raw_path"].decode(), scope["query_string"].decode()
            scope["arrival"] = Arrival(request.method, path, query, request.headers, await request.body())
            arrivals.append(scope["arrival"])
            unread.append({"type": "http.request", "body": scope["arrival"].body})

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await app(scope, receive_again, send)

    return record


@contextmanager
def running_api(folder: Path, hosts: Sequence[str], app: ASGIApp = answer_anything) -> Iterator[Api]:
    names = [f"{host}.localhost" for host in hosts]
    (folder / "hosts").write_text(f"127.0.0.1 {' '.join(names)}\n")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert(*names).private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        api = Api(listener.getsockname()[1], folder)
        config = uvicorn.Config(
            _recording(app, api.arrivals),
            ssl_certfile=folder / "server.pem",
            log_config=None,
            # Closing an idle connection could race with the sidecar's next request on it.
            timeout_keep_alive=3600,
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started, "the API server")
            yield api
        finally:
            server.should_exit = True
            thread.join()
