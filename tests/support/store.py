"""The real audit store and command line, in a private network with a stand-in API server."""

import json
import subprocess
import urllib.request
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from support import postgres
from support.certificates import issue_certificates
from support.network import private_network
from support.processes import Command, bare_environment, is_listening, serving
from support.store_peers import STORE_PORT, SYSTEM, Answer, ApiServer, http_server


def metric(port: int, name: str, **labels: str) -> float:
    """The sum of the series with this name and these labels."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{port}/metrics"
    ) as page:
        samples = [line.rpartition(" ") for line in page.read().decode().splitlines()]
    wanted = [f'{label}="{value}"' for label, value in labels.items()]
    named = [sample for sample in samples if sample[0].partition("{")[0] == name]
    return sum(float(value) for series, _, value in named if all(label in series for label in wanted))


class Store:
    def __init__(self, folder: Path, programs: Path, database: str, stack: ExitStack) -> None:
        self.folder, self.programs, self.stack = folder, programs, stack
        self.api = ApiServer(issue_certificates(folder))
        port = stack.enter_context(http_server(self.api.answer))
        config = {
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "namespace": "shop"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))
        (folder / "volume").mkdir()
        self.postgres = stack.enter_context(postgres.running_postgres()) if database == "postgres" else None
        self.url = postgres.URL if self.postgres else f"sqlite://{folder}/volume/audit.db?mode=rwc"
        self.environment = {**bare_environment(), "KUBECONFIG": str(folder / "kubeconfig")}

    def start(self, *options: str, launcher: Command = ()) -> None:
        program = (self.programs / "callward-operator", "store", "--name=callward", f"--namespace={SYSTEM}")
        command = [*launcher, *program, f"--database={self.url}", *options]
        running = serving(
            command, self.folder / "store.log", lambda: is_listening(STORE_PORT), self.environment
        )
        self.process = self.stack.enter_context(running)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def ship(self, token: str, lines: bytes) -> Answer:
        return self.api.ask_store("POST", "/v1/records", {"Authorization": f"Bearer {token}"}, lines)

    def command(self, *arguments: str | Path) -> Sequence[str | Path]:
        return [self.programs / "callward", "audit", *arguments]

    def audit(self, *arguments: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
        command = self.command(*arguments)
        return subprocess.run(command, input=stdin, capture_output=True, text=True, env=self.environment)

    def records(self, *options: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.audit("export", *options).stdout.split("\n") if line]

    def metric(self, name: str, **labels: str) -> float:
        return metric(8080, name, **labels)


@contextmanager
def prepared_store(folder: Path, programs: Path, database: str = "sqlite") -> Iterator[Store]:
    """It is not started yet."""
    with private_network(), ExitStack() as stack:
        yield Store(folder, programs, database, stack)
