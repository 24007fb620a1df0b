"""The real sidecar in its mode without a cluster, and what it shows of its work."""

import http.client
import json
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from support.locations import built_program
from support.processes import Command, bare_environment, free_port, serving


@dataclass(frozen=True)
class Sidecar:
    process: subprocess.Popen[bytes]
    port: int
    admin_port: int
    folder: Path

    @property
    def proxy_url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def ca_bundle(self) -> Path:
        return self.folder / "state/ca-bundle.pem"

    def agent_environment(self) -> dict[str, str]:
        """The variables that send an unmodified client through the sidecar and make it trust the CA."""
        proxies = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
        roots = (
            "SSL_CERT_FILE",
            "REQUESTS_CA_BUNDLE",
            "CURL_CA_BUNDLE",
            "GIT_SSL_CAINFO",
            "NODE_EXTRA_CA_CERTS",
        )
        return {
            **bare_environment(),
            **dict.fromkeys(proxies, self.proxy_url),
            **dict.fromkeys(roots, str(self.ca_bundle)),
            "NODE_USE_ENV_PROXY": "1",
        }

    def decisions(self) -> Iterator[dict[str, Any]]:
        """The audit file's decision records, read one at a time: a benchmark writes millions."""
        with (self.folder / "audit.jsonl").open("rb") as lines:
            for line in lines:
                # A last line without its newline is still being written.
                if line.endswith(b"\n") and (record := json.loads(line))["type"] == "decision":
                    yield record

    def counter(self, name: str, **labels: str) -> int:
        """The sum of the metric's series that have these labels."""
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(
            int(float(line.rpartition(" ")[2]))
            for line in _admin_get(self.admin_port, "/metrics")[1].splitlines()
            if line.startswith((name + "{", name + " ")) and all(label in line for label in wanted)
        )


def _admin_get(port: int, path: str) -> tuple[int, str]:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def _is_ready(admin_port: int) -> bool:
    try:
        return _admin_get(admin_port, "/ready")[0] == 200
    except ConnectionError:
        return False


@contextmanager
def running_sidecar(
    folder: Path,
    spec: Mapping[str, object],
    environment: str,
    *,
    options: Sequence[str | Path] = (),
    profile: str | None = None,
    launcher: Command = (),
) -> Iterator[Sidecar]:
    """Runs a sidecar under a ToolPolicy with this `spec`. A `launcher` must exec its arguments."""
    policy = {
        "apiVersion": "callward.dev/v1alpha1",
        "kind": "ToolPolicy",
        "metadata": {"name": "test-agent", "namespace": "test"},
        "spec": {"podSelector": {}, "approval": {"hold": "0s"}, **spec},
    }
    (folder / "state").mkdir(parents=True)
    # Through JSON, so that a list used twice is written out twice and not as a YAML alias.
    (folder / "policy.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(policy)), sort_keys=False))
    port, admin_port = free_port(), free_port()
    command: Command = [
        *launcher,
        built_program("callward-sidecar", profile),
        *("--policy", folder / "policy.yaml"),
        *("--environment", environment),
        *("--listen", f"127.0.0.1:{port}"),
        *("--admin", f"127.0.0.1:{admin_port}"),
        *("--audit-file", folder / "audit.jsonl"),
        *("--state-dir", folder / "state"),
        *options,
    ]
    with serving(command, folder / "sidecar.log", lambda: _is_ready(admin_port)) as process:
        yield Sidecar(process, port, admin_port, folder)
