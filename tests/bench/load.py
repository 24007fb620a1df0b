"""Sending a workload: once to see the reply, or for a time with wrk."""

import http.client
import json
import subprocess
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from bench.workloads import Workload
from support.processes import Command


@dataclass(frozen=True)
class Run:
    """`refused` counts replies of status 400 and up, `broken` socket errors. Latencies are in µs."""

    calls: int
    seconds: float
    refused: int
    broken: int
    p50: int
    p99: int


def send_once(workload: Workload, port: int, upstream_port: int) -> tuple[int, str]:
    headers = {
        "Host": f"127.0.0.1:{upstream_port}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
    }
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("POST" if workload.is_mcp else "GET", workload.path, workload.body, headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


@dataclass(frozen=True)
class Load:
    workload: Workload
    upstream_port: int
    folder: Path
    launcher: Command

    def run(self, port: int, connections: int, seconds: int) -> Run:
        command: list[str | Path] = [
            *self.launcher,
            *("wrk", "--threads", "1", "--connections", str(connections), "--duration", f"{seconds}s"),
            *("--timeout", "10s", "--script", Path(__file__).with_suffix(".lua")),
            *("--header", f"Host: 127.0.0.1:{self.upstream_port}"),
            f"http://127.0.0.1:{port}{self.workload.path}",
        ]
        if self.workload.body is not None:
            (self.folder / "body.json").write_bytes(self.workload.body)
            command += ["--", self.folder / "body.json"]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        return Run(**json.loads(output.splitlines()[-1]))
