"""Runs the clients and servers in mcp_peers/, and knows which SDK speaks what."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support.certificates import Certificates
from support.locations import CACHE, NODE, TESTS
from support.processes import free_port, is_listening, serving

SDKS = ("python", "python-v1", "typescript", "typescript-v1")
HANDSHAKE_REVISIONS = ("2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_REVISION = "2026-07-28"
SSE_REVISION = "2024-11-05"
PEERS = Path(__file__).parent / "mcp_peers"


@dataclass(frozen=True)
class Endpoint:
    """One listening port of a server. `transport` is json or stream (streamable HTTP), or sse."""

    sdk: str
    transport: str
    scheme: str

    @property
    def name(self) -> str:
        return f"{self.sdk}-{self.transport}-{self.scheme}"

    def url(self, port: int) -> str:
        host = "localhost" if self.scheme == "https" else "127.0.0.1"
        return f"{self.scheme}://{host}:{port}/{'sse' if self.transport == 'sse' else 'mcp'}"


def endpoints_of(sdk: str) -> list[Endpoint]:
    transports = ("json", "stream") if sdk == "typescript" else ("json", "stream", "sse")
    return [Endpoint(sdk, transport, scheme) for transport in transports for scheme in ("http", "https")]


def revisions_between(client: str, server: Endpoint) -> tuple[str, ...]:
    if client.endswith("-v1"):
        # These clients cannot be told which revision to offer.
        return HANDSHAKE_REVISIONS[-1:]
    if server.transport == "sse":
        return (SSE_REVISION,)
    return HANDSHAKE_REVISIONS if server.sdk.endswith("-v1") else (*HANDSHAKE_REVISIONS, STATELESS_REVISION)


def _program(sdk: str, role: str) -> tuple[list[str], dict[str, str]]:
    language, _, version = sdk.partition("-")
    name = "_".join(filter(None, (language, role, version)))
    if language == "python":
        path = f"{CACHE}/mcp-v1:{TESTS}" if version else str(TESTS)
        return [sys.executable, "-m", f"interop.mcp_peers.{name}"], {"PYTHONPATH": path}
    return [str(NODE), str(PEERS / f"{name}.js")], {}


@contextmanager
def running_server(
    sdk: str, endpoints: Sequence[Endpoint], certificates: Certificates, folder: Path
) -> Iterator[dict[Endpoint, str]]:
    """Gives each endpoint's URL."""
    ports = {endpoint: free_port() for endpoint in endpoints}
    plan = {
        "chain": str(certificates.chain),
        "key": str(certificates.key),
        "endpoints": [
            {"port": port, "transport": endpoint.transport, "tls": endpoint.scheme == "https"}
            for endpoint, port in ports.items()
        ],
    }
    command, env = _program(sdk, "server")
    log = folder / f"{sdk}-server.log"
    with serving([*command, json.dumps(plan)], log, lambda: all(map(is_listening, ports.values())), env):
        yield {endpoint: endpoint.url(port) for endpoint, port in ports.items()}


@contextmanager
def running_client(
    sdk: str, agent_environment: Mapping[str, str], folder: Path
) -> Iterator[Callable[[Mapping[str, str]], dict[str, Any]]]:
    """Gives a function from job to report. One process does all jobs, since an SDK is slow to load."""
    command, env = _program(sdk, "client")
    log = folder / f"{sdk}-client.log"
    with (
        log.open("wb") as errors,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            env={**agent_environment, **env},
            text=True,
        ) as process,
    ):

        def converse(job: Mapping[str, str]) -> dict[str, Any]:
            assert process.stdin is not None
            assert process.stdout is not None
            print(json.dumps(job), file=process.stdin, flush=True)
            line = process.stdout.readline()
            assert line, f"the client exited:\n{log.read_text()}"
            report: dict[str, Any] = json.loads(line)
            assert "error" not in report, report["error"]
            return report

        try:
            yield converse
        finally:
            process.kill()
