"""A tool server that remembers what reached it, and answers as the test says."""

import gzip
import json
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue
from urllib.parse import parse_qsl, urlsplit

from interop.contracts import PATHS, Json

JSON = "application/json"
EVENTS = "text/event-stream"
CODINGS: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress}


@dataclass(frozen=True)
class Arrival:
    """`tool` is a REST path's first segment, an MCP tool, or else the MCP or HTTP method."""

    tool: str
    arguments: Json
    headers: Message
    target: str
    body: bytes


@dataclass(frozen=True)
class Failure:
    """A 400, or an MCP error result."""

    data: Json


@dataclass(frozen=True)
class Rpc:
    """The members of a JSON-RPC response, but for its id."""

    members: Json


@dataclass(frozen=True)
class Http:
    """A reply as it is. One that is not `complete` breaks off before its last chunk."""

    body: bytes = b""
    media: str = JSON
    status: int = 200
    complete: bool = True


type Answer = Json | list[Json] | str | Failure | Rpc | Http


def as_http(answer: Answer) -> Http:
    match answer:
        case Http():
            return answer
        case Failure(data):
            return Http(json.dumps(data).encode(), status=400)
        case str():
            return Http(answer.encode(), "text/plain; charset=utf-8")
    return Http(json.dumps(answer).encode())


def as_rpc(answer: Answer) -> Json:
    if isinstance(answer, Rpc):
        return answer.members
    result: Json = {"content": [{"type": "text", "text": as_http(answer).body.decode()}]}
    if isinstance(answer, dict):
        result["structuredContent"] = answer
    return {"result": result | {"isError": isinstance(answer, Failure)}}


def event(data: str) -> bytes:
    return f"event: message\ndata: {data}\n\n".encode()


@dataclass
class ToolServer:
    """A tool without an entry in `answers` gives the number of its run."""

    wire: str
    port: int = 0
    answers: dict[str, Answer | Callable[[Arrival], Answer]] = field(default_factory=dict)
    definitions: list[Json] = field(default_factory=list)
    arrivals: list[Arrival] = field(default_factory=list)
    reply_headers: dict[str, str] = field(default_factory=dict)
    coding: str = ""
    chunk_bytes: int = 0
    gate: threading.Event = field(default_factory=threading.Event)
    streams: list[SimpleQueue[bytes]] = field(default_factory=list)

    @property
    def origin(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def declaration(self, *tools: Json, **fields: object) -> Json:
        """This server as an entry of a policy's `servers`. A REST tool is by default POST /api/NAME."""
        is_rest = self.wire == "rest"
        routed = [{"method": "POST", "path": f"/{one['name']}", **one} if is_rest else one for one in tools]
        about = {"name": "api", "protocol": "http" if is_rest else "mcp", "dataClass": "public"}
        return {**about, "url": self.origin + PATHS[self.wire], "tools": routed, **fields}

    def calls(self, tool: str) -> list[Arrival]:
        return [arrival for arrival in self.arrivals if arrival.tool == tool]

    def arguments(self, tool: str) -> list[Json]:
        return [arrival.arguments for arrival in self.calls(tool)]

    def count(self, arrival: Arrival) -> Json:
        return {"run": len(self.calls(arrival.tool))}

    def behind_gate(self, arrival: Arrival) -> Json:
        """An answer that waits for `gate`, which opens at the latest when the test ends."""
        self.gate.wait()
        return self.count(arrival)

    def answer(self, arrival: Arrival) -> Answer:
        self.arrivals.append(arrival)
        listing = Rpc({"result": {"tools": self.definitions}})
        answer = self.answers.get(arrival.tool, listing if arrival.tool == "tools/list" else self.count)
        return answer(arrival) if callable(answer) else answer

    def release(self) -> None:
        self.gate.set()
        for stream in self.streams:
            stream.put(b"")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    script: ToolServer

    def serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with suppress(ConnectionError):
            if self.path == "/sse":
                self.serve_stream()
            elif self.command == "GET" and self.path == "/mcp":
                self.reply(as_http(self.script.answer(Arrival("GET", {}, self.headers, self.path, body))))
            elif self.path.startswith(("/mcp", "/messages")):
                self.serve_mcp(body)
            else:
                self.serve_rest(body)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def log_message(self, format: str, *arguments: object) -> None:
        """`arrivals` is the log."""

    def serve_rest(self, body: bytes) -> None:
        url = urlsplit(self.path)
        is_json = self.headers.get_content_type() == JSON
        fields = json.loads(body) if body and is_json else dict(parse_qsl(body.decode()))
        tool = url.path.removeprefix("/api").split("/")[1]
        arrival = Arrival(tool, dict(parse_qsl(url.query)) | fields, self.headers, self.path, body)
        self.reply(as_http(self.script.answer(arrival)))

    def serve_mcp(self, body: bytes) -> None:
        request = json.loads(body)
        if self.script.wire == "sse":
            stream = self.script.streams[int(self.path.rpartition("=")[2])]
            # The connection takes other messages meanwhile, so the answer gets a copy of this one.
            asked = copy(self)
            threading.Thread(
                target=lambda: stream.put(event(json.dumps(asked.respond(request, body))))
            ).start()
            return self.reply(Http(status=202))
        if isinstance(request, list):
            text = json.dumps([self.respond(one, body) for one in request])
        elif isinstance(response := self.respond(request, body), Http):
            return self.reply(response)
        else:
            text = json.dumps(response)
        self.reply(Http(event(text), EVENTS) if self.script.wire == "stream" else Http(text.encode()))

    def respond(self, request: Json, body: bytes) -> Json | Http:
        params = request.get("params", {})
        tool = params.get("name", request["method"])
        answer = self.script.answer(Arrival(tool, params.get("arguments", {}), self.headers, self.path, body))
        if isinstance(answer, Http):
            return answer
        return {"jsonrpc": "2.0", "id": request.get("id"), **as_rpc(answer)}

    def serve_stream(self) -> None:
        stream: SimpleQueue[bytes] = SimpleQueue()
        self.script.streams.append(stream)
        self.send_head(200, {"Content-Type": EVENTS, "Transfer-Encoding": "chunked"})
        stream.put(b"event: endpoint\ndata: /messages?session=%d\n\n" % self.script.streams.index(stream))
        for data in iter(stream.get, b""):
            self.send_chunks(data)
        self.wfile.write(b"0\r\n\r\n")

    def reply(self, reply: Http) -> None:
        body, headers = reply.body, {"Content-Type": reply.media}
        if self.script.coding:
            body, headers["Content-Encoding"] = CODINGS[self.script.coding](body), self.script.coding
        if reply.complete and not self.script.chunk_bytes:
            self.send_head(reply.status, headers | {"Content-Length": str(len(body))})
            self.wfile.write(body)
            return
        self.send_head(reply.status, headers | {"Transfer-Encoding": "chunked"})
        self.send_chunks(body)
        self.close_connection = not reply.complete
        self.wfile.write(b"0\r\n\r\n" if reply.complete else b"")

    def send_head(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (headers | self.script.reply_headers).items():
            self.send_header(name, value)
        self.end_headers()

    def send_chunks(self, data: bytes) -> None:
        size = self.script.chunk_bytes or len(data) or 1
        chunks = (data[start : start + size] for start in range(0, len(data), size))
        self.wfile.write(b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chunks))


class Listener(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def running_tool_server(wire: str, port: int = 0) -> Iterator[ToolServer]:
    script = ToolServer(wire)
    with Listener(("127.0.0.1", port), type("Scripted", (Handler,), {"script": script})) as listener:
        script.port = listener.server_port
        threading.Thread(target=listener.serve_forever, args=(0.005,)).start()
        try:
            yield script
        finally:
            script.release()
            listener.shutdown()
