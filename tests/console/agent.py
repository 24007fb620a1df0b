"""An agent whose calls are held, and the server that they are meant for."""

import http.client
import json
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from jwt.algorithms import OKPAlgorithm

from support.processes import wait_until
from support.sidecar import Sidecar, running_sidecar

LOGIN = {"issuer": "https://login.example.com", "audience": "shop"}
LOGIN_KEY = Ed25519PrivateKey.generate()
# In production a read is allowed, a POST is escalated and a delete is denied.
TOOLS = [
    *({"name": name, "method": "POST", "path": f"/{name}"} for name in ("refund", "deploy")),
    {"name": "invoice", "method": "GET", "path": "/invoice"},
    {"name": "wipe", "method": "POST", "path": "/wipe", "action": "delete"},
    {
        "name": "credit",
        "method": "POST",
        "path": "/credit",
        "description": "Credits a paid invoice.",
        "version": "2.1",
        "headers": ["x-tenant"],
        "preconditions": [{"name": "paid", "tool": "invoice", "test": "result.status == 'paid'"}],
        "result": {"redact": ["secrets"]},
        "compensation": {"tool": "refund", "arguments": {"amount": "args.amount"}},
    },
]


def on_behalf_of(user: str) -> dict[str, str]:
    claims = {"iss": LOGIN["issuer"], "aud": LOGIN["audience"], "sub": user, "exp": int(time.time()) + 3600}
    return {
        "callward-user-token": jwt.encode(
            claims, jwt.PyJWK(OKPAlgorithm.to_jwk(LOGIN_KEY, as_dict=True)), "EdDSA"
        )
    }


class Echo(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self._send(b'{"status":"paid","total":9007199254740993}')

    def do_POST(self) -> None:
        self._send(self.rfile.read(int(self.headers["content-length"])))

    def _send(self, body: bytes) -> None:
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@dataclass(frozen=True)
class Agent:
    sidecar: Sidecar
    server_url: str
    threads: ThreadPoolExecutor

    @property
    def state_dir(self) -> Path:
        return self.sidecar.folder / "state"

    @property
    def audit_file(self) -> Path:
        return self.sidecar.folder / "audit.jsonl"

    def await_decisions(self, count: int) -> list[dict[str, object]]:
        wait_until(lambda: len(list(self.sidecar.decisions())) >= count, "the decisions to be written")
        return list(self.sidecar.decisions())

    def approvals(self) -> list[Path]:
        return list(self.state_dir.glob("approvals/*.json"))

    def ask(self, tool: str, body: str = "{}", **headers: str) -> Future[tuple[int, str]]:
        """Returns once the call is held. The result is the status and body that the agent gets."""
        before = len(self.approvals())
        call = self.threads.submit(self.call, tool, body, **headers)
        wait_until(lambda: call.done() or len(self.approvals()) > before, "the call to be held")
        assert not call.done(), call.result()
        return call

    def call(self, tool: str, body: str | None = None, **headers: str) -> tuple[int, str]:
        with closing(http.client.HTTPConnection("127.0.0.1", self.sidecar.port, timeout=200)) as proxy:
            headers |= {"content-type": "application/json"} if body else {}
            proxy.request(
                "POST" if body else "GET", f"{self.server_url}/{tool}", body and body.encode(), headers
            )
            reply = proxy.getresponse()
            return reply.status, reply.read().decode()


@contextmanager
def running_agent(folder: Path, approval: dict[str, object]) -> Iterator[Agent]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server, ThreadPoolExecutor(8) as threads:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        keys = {"keys": [OKPAlgorithm.to_jwk(LOGIN_KEY.public_key(), as_dict=True)]}
        spec = {
            "approval": {"hold": "3m", **approval},
            "user": {**LOGIN, "keys": json.dumps(keys)},
            "servers": [
                {"name": "shop", "protocol": "http", "url": url, "dataClass": "internal", "tools": TOOLS}
            ],
        }
        try:
            with running_sidecar(folder, spec, "production") as sidecar:
                yield Agent(sidecar, url, threads)
        finally:
            server.shutdown()
