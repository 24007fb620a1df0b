"""Stand-ins for what the store and a pod's sidecar talk to, for tests that need no cluster.

A pod's token is `NAMESPACE:POD`. tests/cluster/test_trail.py covers the same paths for real.
"""

import base64
import http.client
import json
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from support.certificates import Certificates

type Answer = tuple[int, bytes]
type Handler = Callable[[BaseHTTPRequestHandler, bytes], Answer]

SYSTEM = "callward-system"
STORE_PORT = 8443
PROXY = "/store"


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_: object) -> None:
        """Tests kill its clients."""


@contextmanager
def http_server(answer: Handler, certificates: Certificates | None = None) -> Iterator[int]:
    class Exchange(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            status, body = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(status)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_PUT = do_DELETE = do_GET

        def log_message(self, *_: object) -> None:
            pass

    with _Server(("127.0.0.1", 0), Exchange) as server:
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates.chain, certificates.key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def reply(value: object, status: int = 200) -> Answer:
    return status, json.dumps(value).encode()


class ApiServer:
    def __init__(self, certificates: Certificates) -> None:
        self.certificates = certificates
        self.trust = ssl.create_default_context(cafile=certificates.ca)
        self.passes: dict[str, dict[str, Any]] = {}
        self.deleted_pods: set[str] = set()

    def ask_store(self, method: str, path: str, headers: dict[str, str], body: bytes | None = None) -> Answer:
        with closing(http.client.HTTPSConnection("127.0.0.1", STORE_PORT, context=self.trust)) as store:
            store.request(method, path, body, headers)
            answer = store.getresponse()
            return answer.status, answer.read()

    def answer(self, request: BaseHTTPRequestHandler, body: bytes) -> Answer:
        if request.path.startswith(PROXY):
            with suppress(OSError):
                return self.ask_store("GET", request.path.removeprefix(PROXY), dict(request.headers.items()))
            return 503, b"no endpoints available"
        path = request.path.partition("?")[0]
        match request.command, path.split("/")[-2:]:
            case "POST", [_, "tokenreviews"]:
                return reply({"spec": {}, "status": self._review(json.loads(body)["spec"]["token"])})
            case "GET", ["secrets", _]:
                files = {"tls.crt": self.certificates.chain, "tls.key": self.certificates.key}
                return reply(
                    {"data": {name: base64.b64encode(files[name].read_bytes()).decode() for name in files}}
                )
            case "GET", ["pods", name]:
                return reply(_pod(name))
            case "POST", [_, "auditpasses" | "clusterauditpasses"]:
                made = json.loads(body) | {"store": PROXY}
                made["metadata"]["creationTimestamp"] = datetime.now(UTC).isoformat()
                self.passes[f"{path}/{made['metadata']['name']}"] = made
                return reply(made)
            case "GET", [_, "auditpasses" | "clusterauditpasses"]:
                items = [one for key, one in list(self.passes.items()) if key.startswith(path)]
                return reply({"metadata": {}, "items": items})
            case "GET" | "DELETE", _ if path in self.passes:
                return reply(self.passes[path] if request.command == "GET" else self.passes.pop(path))
        return reply({"status": "Failure", "reason": "NotFound", "code": 404, "message": "not found"}, 404)

    def _review(self, token: str) -> dict[str, object]:
        namespace, _, pod = token.partition(":")
        if not pod or pod in self.deleted_pods:
            return {"authenticated": False}
        extra = {f"authentication.kubernetes.io/pod-{field}": [pod] for field in ("name", "uid")}
        user = {"username": f"system:serviceaccount:{namespace}:callward", "extra": extra}
        return {"authenticated": True, "audiences": ["callward.dev"], "user": user}


def _pod(name: str) -> dict[str, object]:
    """The pod JOB-X belongs to the Job JOB. The pod `bare` has no sidecar."""
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "name": name.rpartition("-")[0],
        "uid": "",
        "controller": True,
    }
    sidecars = [] if name == "bare" else [{"name": "callward-sidecar"}]
    metadata = {"name": name, "uid": name, "ownerReferences": [job]}
    return {"metadata": metadata, "spec": {"containers": [], "initContainers": sidecars}}
