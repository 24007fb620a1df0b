"""The real sidecar in its pod mode, fed by a stand-in operator, in front of a server that notes each call."""

import http.client
import json
import subprocess
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from itertools import count
from pathlib import Path
from typing import Any

from support.processes import bare_environment, is_listening, wait_until
from support.store import Store, metric
from support.store_peers import STORE_PORT, Answer, http_server, reply

PROXY_PORT, ADMIN_PORT = 14100, 14101


class Pod:
    """GET is allowed and DELETE denied."""

    def __init__(self, store: Store) -> None:
        self.store, self.folder = store, store.folder / "pod"
        self.spool_bytes = 64 << 20
        self.arrivals: list[tuple[str, str | None]] = []
        self.log, self.errors = self.folder / "stdout", self.folder / "stderr"
        for name in ("state", "public"):
            (self.folder / name).mkdir(parents=True)
        (self.folder / "token").write_text("shop:agent-1")
        self.server = f"http://127.0.0.1:{store.stack.enter_context(http_server(self._serve))}"
        self.operator = store.stack.enter_context(http_server(self._feed, store.api.certificates))
        self._ended = threading.Event()
        store.stack.callback(self._ended.set)

    def start(self, stdout: Path | None = None) -> None:
        command = [
            *(str(self.store.programs / "callward-sidecar"), "pod", f"--operator=127.0.0.1:{self.operator}"),
            *(f"--token-file={self.folder}/token", f"--state-dir={self.folder}/state"),
            *(
                f"--public-dir={self.folder}/public",
                f"--operator-ca={self.store.api.certificates.ca.read_text()}",
            ),
        ]
        with (stdout or self.log).open("ab") as out, self.errors.open("ab") as errors:
            self.process = subprocess.Popen(command, stdout=out, stderr=errors, env=bare_environment())
        self.store.stack.callback(self.kill)
        wait_until(lambda: self.process.poll() is not None or is_listening(ADMIN_PORT), "the sidecar")
        assert self.process.returncode is None, self.errors.read_text()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def call(self, method: str, path: str, body: object = None, **headers: str) -> Answer:
        """Underscores in a header's name become dashes."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers["Content-Type"] = "application/json"
        with closing(http.client.HTTPConnection("127.0.0.1", PROXY_PORT, timeout=60)) as proxy:
            proxy.request(method, self.server + path, None if body is None else json.dumps(body), headers)
            answer = proxy.getresponse()
            return answer.status, answer.read()

    @contextmanager
    def under_load(self) -> Iterator[None]:
        """Four agents call all the while, each call with a path of its own."""
        done, numbers = threading.Event(), count()

        def keep_calling() -> None:
            while not done.wait(0.005):
                with suppress(OSError, http.client.HTTPException):
                    self.call("GET", f"/records/{next(numbers)}")

        agents = [threading.Thread(target=keep_calling) for _ in range(4)]
        for agent in agents:
            agent.start()
        try:
            yield
        finally:
            done.set()
            for agent in agents:
                agent.join()

    def await_calls(self, more: int = 100) -> None:
        goal = len(self.arrivals) + more
        wait_until(lambda: len(self.arrivals) >= goal, f"{more} more calls")

    def await_shipped(self) -> None:
        wait_until(lambda: self.metric("callward_audit_backlog_bytes") == 0, "the spool to empty", 180)

    def end(self) -> None:
        """As a pod ends, once the store is keeping up."""
        self.await_shipped()
        self.process.terminate()
        assert self.process.wait() == 0

    def records(self) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.log.read_bytes().splitlines()]

    def metric(self, name: str) -> float:
        return metric(ADMIN_PORT, name)

    def _serve(self, request: BaseHTTPRequestHandler, _: bytes) -> Answer:
        self.arrivals.append((request.path, request.headers["traceparent"]))
        return reply({})

    def _feed(self, request: BaseHTTPRequestHandler, _: bytes) -> Answer:
        if request.headers["If-None-Match"]:
            self._ended.wait(40)
            return 304, b""
        tools = [
            {"name": verb.lower(), "method": verb, "path": "/records/{id}"} for verb in ("GET", "DELETE")
        ]
        server = {
            "name": "rest",
            "protocol": "http",
            "url": self.server,
            "dataClass": "internal",
            "tools": tools,
        }
        agent = {"namespace": "shop", "pod": "agent-1", "serviceAccount": "default", "workload": "Job/agent"}
        bundle = {
            "environment": "production",
            "agent": {**agent, "labels": {}},
            "clusterDomain": "cluster.local",
            "policies": [
                {"kind": "ToolPolicy", "name": "agent", "spec": {"podSelector": {}, "servers": [server]}}
            ],
            "broken": [],
            "backends": [],
            "operatorCa": self.store.api.certificates.ca.read_text(),
            "store": {"address": f"127.0.0.1:{STORE_PORT}", "spoolBytes": self.spool_bytes},
        }
        return reply(bundle)
