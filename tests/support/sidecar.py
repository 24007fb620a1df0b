"""The real sidecar in its mode without a cluster, and what it shows of its work."""

import http.client
import json
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from support.locations import built_program
from support.processes import Command, bare_environment, free_port, serving, wait_until

# The pin of no definition.
NO_PIN = "sha256:" + "0" * 64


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
        return self.records("decision")

    def records(self, kind: str) -> Iterator[dict[str, Any]]:
        """The audit file's records of one type, read one at a time: a benchmark writes millions."""
        with (self.folder / "audit.jsonl").open("rb") as lines:
            for line in lines:
                # A last line without its newline is still being written.
                if line.endswith(b"\n") and (record := json.loads(line))["type"] == kind:
                    yield record

    def changed_definition(self) -> str:
        """The digest to pin, from the last record, which must deny a tool for its definition."""
        *_, record = self.decisions()
        assert record["reason"] == "definition_changed", record
        (digest,) = set(re.findall(r"sha256:\w{64}", json.dumps(record | {"digest": ""}))) - {NO_PIN}
        return str(digest)

    def metrics(self) -> str:
        return _admin_get(self.admin_port, "/metrics")[1]

    def counter(self, name: str, **labels: str) -> int:
        """The sum of the metric's series that have these labels."""
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        return sum(
            int(float(line.rpartition(" ")[2]))
            for line in self.metrics().splitlines()
            if line.startswith((name + "{", name + " ")) and all(label in line for label in wanted)
        )

    def approvals(self, *arguments: str) -> Any:
        """Runs `callward approvals` on this sidecar's state."""
        command: Command = [built_program("callward"), "approvals", *arguments, "--output", "json"]
        return json.loads(subprocess.check_output([*command, "--state-dir", self.folder / "state"]))

    def enact(self, spec: Mapping[str, object]) -> None:
        """Replaces the policy, and waits until the sidecar has read it."""
        before = self.counter("callward_policy_updates_total")
        _write_policies(self.folder, [spec])
        wait_until(lambda: self.counter("callward_policy_updates_total") > before, "the new policy")


def store_secret(folder: Path, secret: str, key: str, value: str) -> None:
    """Where the sidecar of this folder looks by default. As with the kubelet, it changes in one step."""
    file = folder / "state/secrets" / secret / key
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = folder / "secret.draft"
    draft.write_text(value)
    draft.replace(file)


def _write_policies(folder: Path, specs: Sequence[Mapping[str, object]]) -> None:
    """A spec with a `namespaceSelector` is a guardrail's."""
    policies = [
        {
            "apiVersion": "callward.dev/v1alpha1",
            "kind": "ClusterToolPolicy" if "namespaceSelector" in spec else "ToolPolicy",
            "metadata": {"name": f"test-agent-{index}" if index else "test-agent", "namespace": "test"},
            "spec": {"podSelector": {}, "approval": {"hold": "0s"}, **spec},
        }
        for index, spec in enumerate(specs)
    ]
    # Through JSON, so that a list used twice is written out twice and not as a YAML alias.
    (folder / "policy.yaml").write_text(yaml.safe_dump_all(json.loads(json.dumps(policies)), sort_keys=False))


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
    more_specs: Sequence[Mapping[str, object]] = (),
    options: Sequence[str | Path] = (),
    profile: str | None = None,
    launcher: Command = (),
) -> Iterator[Sidecar]:
    """Runs a sidecar under a ToolPolicy with this `spec`. A `launcher` must exec its arguments."""
    (folder / "state").mkdir(parents=True, exist_ok=True)
    _write_policies(folder, [spec, *more_specs])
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
