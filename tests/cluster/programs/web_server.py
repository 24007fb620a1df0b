"""A REST and git server that logs whatever reaches it, on IPv4 and IPv6.

HTTP is on port 8080, and UDP on 8080 and 53. Given host names, it also serves HTTPS: on 8443 with
the key and certificate in $TLS_IDENTITY, and on 9443 with one from the image's own root.
"""

import json
import os
import socket
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import trustme

LOG = Path("/tmp/arrivals.jsonl")
REPOSITORY = "/tmp/repo.git"
MEBIBYTE = 1 << 20


def record(**arrival: object) -> None:
    with LOG.open("a") as log:
        log.write(json.dumps(arrival) + "\n")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self) -> None:
        # Logged before the body is read: a request that was cut short has arrived too.
        record(method=self.command, path=self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        url = urlsplit(self.path)
        if url.path.startswith("/repo.git/"):
            self.serve_git(url.path, url.query, body)
        elif url.path == "/metrics":
            self.reply("text/plain", b"web_server_up 1\n")
        elif size := parse_qs(url.query).get("mebibytes"):
            self.reply("application/octet-stream", bytes(int(size[0]) * MEBIBYTE))
        else:
            echo = {"method": self.command, "path": self.path, "received": len(body)}
            self.reply("application/json", json.dumps(echo).encode())

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def serve_git(self, path: str, query: str, body: bytes) -> None:
        cgi = {
            "GIT_PROJECT_ROOT": "/tmp",
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], input=body, env=cgi)
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.reply(headers["Content-Type"], content)

    def reply(self, content_type: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    address_family = socket.AF_INET6
    request_queue_size = 128


def serve_http(port: int, identity: bytes | None = None) -> None:
    server = Server(("::", port), Handler)
    if identity:
        path = Path(f"/tmp/identity-{port}.pem")
        path.write_bytes(identity)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(path)
        # The handshake is left to the connection's thread, so a silent client blocks no other.
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever).start()


def serve_udp(port: int) -> None:
    listener = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
    listener.bind(("::", port))

    def echo() -> None:
        while True:
            data, peer = listener.recvfrom(2048)
            record(datagram=data.decode(errors="replace"))
            listener.sendto(data, peer)

    threading.Thread(target=echo).start()


def make_repository() -> None:
    script = f"""
        git init -q -b main /tmp/source && cd /tmp/source && echo hello >README && git add README
        git -c user.name=test -c user.email=test@example.com commit -qm 'Add a README'
        git clone -q --bare . {REPOSITORY}
    """
    subprocess.run(["sh", "-ec", script], check=True)


def main(hosts: list[str]) -> None:
    LOG.touch()
    if hosts:
        make_repository()
        root = Path("/opt/image-root")
        ca = trustme.CA.from_pem((root / "ca.pem").read_bytes(), (root / "ca.key").read_bytes())
        serve_http(9443, ca.issue_cert(*hosts).private_key_and_cert_chain_pem.bytes())
        serve_http(8443, os.environ["TLS_IDENTITY"].encode())
    serve_udp(53)
    serve_udp(8080)
    # Last, because probes take this port to mean that all are open.
    serve_http(8080)
    threading.Event().wait()


if __name__ == "__main__":
    main(sys.argv[1:])
