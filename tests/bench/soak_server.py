"""The soak's MCP and REST server, which logs each call. Arguments: FOLDER PLAIN_PORT TLS_PORT."""

import json
import os
import signal
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

FOLDER = Path(sys.argv[1])
LOG = (FOLDER / "arrivals.jsonl").open("a", buffering=1)
# The server never stops between logging a call and answering it, so its log can be compared exactly.
ANSWERING = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self.answer(dict(parse_qsl(urlsplit(self.path).query)), None)

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/mcp":
            self.answer(body["params"]["arguments"], body["id"])
        else:
            self.answer(body, None)

    def answer(self, arguments: dict[str, str], rpc_id: object) -> None:
        marker = arguments["marker"]
        seen = {"marker": marker, "tenant": arguments.get("tenant"), "key": self.headers["Authorization"]}
        reply: object = {**seen, "contact": "ada@example.com"}
        if rpc_id is not None:
            result = {"content": [{"type": "text", "text": json.dumps(reply)}], "isError": False}
            reply = {"jsonrpc": "2.0", "id": rpc_id, "result": result}
        kind, text = "application/json", json.dumps(reply)
        if rpc_id is not None and self.headers["Accept"].startswith("text/event-stream"):
            kind, text = "text/event-stream", f"event: message\ndata: {text}\n\n"
        with ANSWERING:
            LOG.write(json.dumps(seen) + "\n")
            head = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(text)}\r\n\r\n"
            self.wfile.write((head + text).encode())


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    plain, secure = (ThreadingHTTPServer(("127.0.0.1", int(port)), Handler) for port in sys.argv[2:])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(FOLDER / "chain.pem", FOLDER / "key.pem")
    secure.socket = context.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
    for server in (plain, secure):
        threading.Thread(target=server.serve_forever, daemon=True).start()
    signal.sigwait([signal.SIGTERM])
    with ANSWERING:
        os._exit(0)
