"""Sending a workload: once to see the reply, or for a time with wrk or h2load."""

import http.client
import json
import re
import subprocess
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from bench.workloads import TLS_HOST, Workload
from support.processes import Command

SCRIPT = Path(__file__).with_suffix(".lua")
MCP_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
STREAMS_A_CONNECTION = 8
HANDSHAKES_A_SECOND = 800


@dataclass(frozen=True)
class Run:
    """`refused` counts replies of status 400 and up, `broken` socket errors, and `wrong` replies with
    another body than was expected. `received` is in bytes. Latencies are in µs, and only wrk gives them."""

    calls: int
    seconds: float
    refused: int
    broken: int
    p50: int
    p99: int
    wrong: int
    received: int

    @property
    def rate(self) -> float:
        return self.calls / self.seconds


def send_once(workload: Workload, port: int, upstream_port: int) -> tuple[int, str]:
    headers = {"Host": f"127.0.0.1:{upstream_port}", **MCP_HEADERS}
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("POST" if workload.is_mcp else "GET", workload.path, workload.body, headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def _output(command: Command, seconds: int) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=seconds + 30).stdout


def wrk(launcher: Command, script: Path, connections: int, seconds: int, *arguments: str) -> Run:
    command: Command = [
        *launcher,
        *("wrk", "--threads", "1", "--connections", str(connections), "--duration", f"{seconds}s"),
        *("--timeout", "10s", "--script", str(script), *arguments),
    ]
    return Run(**json.loads(_output(command, seconds).splitlines()[-1]))


@dataclass(frozen=True)
class Load:
    workload: Workload
    upstream_port: int
    folder: Path
    launcher: Command

    def run(self, port: int, connections: int, seconds: int, expect: str = "") -> Run:
        """With `expect`, wrk looks for that text in each reply, and h2load for a body of that length."""
        body = self.folder / "body.json"
        body.write_bytes(self.workload.body or b"")
        # wrk has no HTTP/2. Like it, h2load resumes its TLS session, so no handshake has a signature.
        if self.workload.transport in ("http2", "new-tls"):
            return self._h2load(port, connections, seconds, body, expect)
        if self.workload.is_tls:
            host, origin = TLS_HOST, f"https://{TLS_HOST}:{port}"
        else:
            host, origin = f"127.0.0.1:{self.upstream_port}", f"http://127.0.0.1:{port}"
        arguments = ["--header", f"Host: {host}", origin + self.workload.path, "--"]
        arguments += [f"body={body}"] if self.workload.is_mcp else []
        arguments += [f"expect={expect}"] if expect else []
        return wrk(self.launcher, SCRIPT, connections, seconds, *arguments)

    def _h2load(self, port: int, in_flight: int, seconds: int, body: Path, expect: str) -> Run:
        if self.workload.transport == "http2":
            clients = in_flight // STREAMS_A_CONNECTION
            manner = [f"--clients={clients}", f"--max-concurrent-streams={STREAMS_A_CONNECTION}"]
            manner.append(f"--duration={seconds}")
        else:
            manner = [f"--clients={in_flight}", "--h1", "--header=Connection: close"]
            # With a duration, h2load never ends if it has to reconnect.
            manner.append(f"--requests={seconds * HANDSHAKES_A_SECOND}")
        command: Command = [
            *self.launcher,
            *("h2load", *manner, f"--data={body}", f"--connect-to=127.0.0.1:{port}"),
            *(f"--header={name}: {value}" for name, value in MCP_HEADERS.items()),
            f"https://{TLS_HOST}{self.workload.path}",
        ]
        output = _output(command, seconds)
        if self.workload.transport == "http2" and "Application protocol: h2" not in output:
            raise RuntimeError(f"HTTP/2 was not agreed on:\n{output}")

        def figure(pattern: str) -> int:
            (found,) = re.findall(pattern, output)
            return int(found)

        calls, received = figure(r"(\d+) succeeded"), figure(r"\((\d+)\) data")
        # A reply can have arrived in part when the time is over.
        as_expected = not expect or calls * len(expect) <= received <= (calls + in_flight) * len(expect)
        refused = figure(r"(\d+) 4xx") + figure(r"(\d+) 5xx")
        ((time, unit),) = re.findall(r"finished in ([\d.]+)(m?s)", output)
        took = float(time) / (1000 if unit == "ms" else 1)
        return Run(calls, took, refused, figure(r"(\d+) failed"), 0, 0, int(not as_expected), received)
