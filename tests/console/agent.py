"""An agent whose calls are held, and the server that they are meant for."""

import http.client
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from support.processes import wait_until
from support.sidecar import Sidecar, running_sidecar


class Echo(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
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

    def approvals(self) -> list[Path]:
        return list(self.state_dir.glob("approvals/*.json"))

    def ask(self, tool: str, body: str = "{}") -> Future[tuple[int, str]]:
        """Returns once the call is held. The result is the status and body that the agent gets."""
        before = len(self.approvals())
        call = self.threads.submit(self._post, tool, body)
        wait_until(lambda: call.done() or len(self.approvals()) > before, "the call to be held")
        assert not call.done(), call.result()
        return call

    def _post(self, tool: str, body: str) -> tuple[int, str]:
        with closing(http.client.HTTPConnection("127.0.0.1", self.sidecar.port, timeout=200)) as proxy:
            headers = {"content-type": "application/json"}
            proxy.request("POST", f"{self.server_url}/{tool}", body.encode(), headers)
            reply = proxy.getresponse()
            return reply.status, reply.read().decode()


@contextmanager
def running_agent(folder: Path, approval: dict[str, object]) -> Iterator[Agent]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server, ThreadPoolExecutor(8) as threads:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        tools = [{"name": name, "method": "POST", "path": f"/{name}"} for name in ("refund", "deploy")]
        spec = {
            "approval": {"hold": "3m", **approval},
            "servers": [
                {"name": "shop", "protocol": "http", "url": url, "dataClass": "internal", "tools": tools}
            ],
        }
        try:
            with running_sidecar(folder, spec, "production") as sidecar:
                yield Agent(sidecar, url, threads)
        finally:
            server.shutdown()
