"""Measures the sidecar's CPU time for an MCP call under each part of a contract, against none.

The payload is JSON rows, in the call or in its result, whichever the part works on. The sidecar has one
core, and wrk and the upstream another. Each figure is the least of its rounds, as noise only adds time.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import httpx

from bench.contract_features import (
    FEATURES,
    REDACTION,
    SECRET,
    TOGETHER,
    USER_TOKEN,
    Feature,
    Json,
    compact,
    prose,
    rows,
)
from bench.load import Load
from bench.peers import _nginx
from bench.table import markdown_table
from bench.workloads import QUERY, Workload, tool_call
from support.locations import CACHE
from support.processes import Command, free_port, is_listening, serving
from support.sidecar import Sidecar, running_sidecar, store_secret

SIZES = {"1 KB": 1_000, "1 MB": 1_000_000}
TOOL = "search"
# Answers the sidecar's own requests, which are for the list of tools or for a precondition.
OWN_RESULT = {"tools": [{"name": TOOL}], "content": [], "structuredContent": {"rows": [1]}}
TOKEN_HEADER = {"Callward-User-Token": USER_TOKEN}


@dataclass(frozen=True)
class Exchange:
    arguments: Json
    result: Json

    @classmethod
    def of(cls, large: str, size: int) -> "Exchange":
        """A size of 0 gives the small call of tests/bench/run."""
        arguments = {"query": QUERY, "limit": 50} | ({"rows": rows(size)} if large == "call" and size else {})
        data = {"rows": rows(size) if large == "result" else [{"id": 1}]}
        return cls(arguments, {"content": [], "structuredContent": data})


def cpu_nanoseconds(pid: int) -> int:
    """Finer than the clock ticks of /proc/PID/stat, which would not show a microsecond a call."""
    return sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat"))


@dataclass(frozen=True)
class Bench:
    programs: Path
    folder: Path
    on_load_core: Command
    on_sidecar_core: Command
    rounds: int

    @contextmanager
    def upstream(self, result: Json) -> Iterator[int]:
        port = free_port()
        reply = {"jsonrpc": "2.0", "id": 1, "result": result | {"isError": False}}
        (self.folder / "reply.json").write_text(compact(reply))
        own_reply = f'{{"jsonrpc":"2.0","id":$id,"result":{compact(OWN_RESULT)}}}'
        # As in peers.upstream, the mirror has nginx read the body.
        http = f"""
            map $request_body $id {{ '~"id":("[^"]*"|[0-9]+)' $1; default 1; }}
            server {{ listen 127.0.0.1:{port}; root .; default_type application/json; sendfile on;
                location / {{ mirror /discard; log_not_found off; error_page 404 = /reply.json; }}
                location = /discard {{ return 204; }}
                location = /reply.json {{ if ($id != 1) {{ return 200 '{own_reply}'; }} }} }}
        """
        command = [*self.on_load_core, *_nginx(self.folder, "upstream", http)]
        with serving(command, self.folder / "upstream.log", partial(is_listening, port)):
            yield port

    @contextmanager
    def sidecar(self, feature: Feature, load: Load) -> Iterator[Sidecar]:
        def spec(**changes: str) -> Json:
            tools = [
                {"name": TOOL, "action": "read", **feature.tool, **changes},
                {"name": "check", "action": "read"},
            ]
            url = f"http://127.0.0.1:{load.upstream_port}/mcp"
            server = {"name": "crm", "protocol": "mcp", "url": url, "dataClass": "internal", "tools": tools}
            return {"servers": [server], **feature.spec}

        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            store_secret(Path(name), "api", "token", SECRET)
            with running_sidecar(
                Path(name),
                spec(),
                "production",
                profile=str(self.programs),
                launcher=self.on_sidecar_core,
                options=["--limits", "idempotencyKeys=100000"],
            ) as sidecar:
                if "pin" in feature.tool:
                    call_once(sidecar, load)
                    sidecar.enact(spec(pin=sidecar.changed_definition()))
                reply = call_once(sidecar, load)
                if feature.shows not in reply or feature.hides in reply:
                    sys.exit(f"FAILED: under {feature.tool | feature.spec} the reply was {reply[:500]}")
                yield sidecar

    def compare(
        self, features: Sequence[Feature], exchange: Exchange, rounds: int
    ) -> tuple[float, list[float]]:
        """CPU µs a call without a contract, and what each feature adds. They take turns in each round."""
        features = [Feature(""), *features]
        workload = Workload("/mcp", tool_call(TOOL, compact(exchange.arguments).encode()))
        connections = 2 if len(compact([exchange.arguments, exchange.result])) > 100_000 else 32
        with ExitStack() as stack:
            load = Load(
                workload, stack.enter_context(self.upstream(exchange.result)), self.folder, self.on_load_core
            )
            sidecars = [stack.enter_context(self.sidecar(feature, load)) for feature in features]
            turns = [
                [measure(*pair, load, connections) for pair in zip(sidecars, features, strict=True)]
                for _ in range(rounds)
            ]
        baseline, *others = (min(figures) for figures in zip(*turns, strict=True))
        return baseline, [figure - baseline for figure in others]


def call_once(sidecar: Sidecar, load: Load) -> str:
    headers = {"Content-Type": "application/json", **TOKEN_HEADER}
    url = f"http://127.0.0.1:{load.upstream_port}/mcp"
    return httpx.post(
        url, content=load.workload.body, headers=headers, proxy=sidecar.proxy_url, trust_env=False, timeout=60
    ).text


def measure(sidecar: Sidecar, feature: Feature, load: Load, connections: int) -> float:
    if "user" in feature.spec:
        header = f"Callward-User-Token: {USER_TOKEN}"
        load = replace(
            load, launcher=[*load.launcher, "bash", "-c", 'exec "$1" --header "$0" "${@:2}"', header]
        )
    decided = partial(sidecar.counter, "callward_tool_decisions_total", tool=TOOL)
    calls, as_meant = decided(), decided(decision=feature.decision)
    before = cpu_nanoseconds(sidecar.process.pid)
    run = load.run(sidecar.port, connections, 1)
    # This also waits for a call that the sidecar was still working on.
    metrics_after = decided(), decided(decision=feature.decision)
    spent = cpu_nanoseconds(sidecar.process.pid) - before
    calls, as_meant = metrics_after[0] - calls, metrics_after[1] - as_meant
    if run.refused or run.broken or not calls or as_meant < calls:
        sys.exit(
            f"FAILED: under {feature.tool | feature.spec}, {as_meant} of {calls} calls went as meant: {run}"
        )
    return spent / 1000 / calls


def features_table(bench: Bench) -> str:
    table: list[list[str]] = []
    for large in ("call", "result"):
        features = {name: feature for name, feature in FEATURES.items() if feature.large == large}
        columns = [
            bench.compare(list(features.values()), Exchange.of(large, size), bench.rounds)
            for size in SIZES.values()
        ]
        table.append(["No contract", large, *(f"{baseline:,.1f}" for baseline, _ in columns)])
        for index, name in enumerate(features):
            table.append([name, large, *(f"{added[index]:+,.1f}" for _, added in columns)])
    return markdown_table(["CPU µs a call", "Payload in the", *SIZES], table)


def targets_table(bench: Bench) -> str:
    baseline, (added,) = bench.compare([TOGETHER], Exchange.of("call", 0), bench.rounds * 2)
    together = f"{added:+.1f} µs on {baseline:.1f} µs"
    table = [["Schema, binding, budget and credential together, small call", together, "at most +5 µs"]]
    size = SIZES["1 MB"]
    as_json = Exchange.of("result", size)
    as_text = replace(as_json, result={"content": [{"type": "text", "text": prose(size)}]})
    for name, exchange in (("text", as_text), ("JSON", as_json)):
        baseline, (added,) = bench.compare([REDACTION], exchange, bench.rounds)
        speed = f"{size / added:,.0f} MB/s ({size / (baseline + added):,.0f} with the proxying)"
        table.append([f"Redaction of secrets and PII, 1 MB of {name}", speed, "at least 200 MB/s"])
    return markdown_table(["Measure", "Result", "Target"], table)


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/contracts", description=__doc__)
    parser.add_argument(
        "programs", type=Path, help="the folder with callward-sidecar, such as target/release"
    )
    parser.add_argument("--rounds", type=int, default=3, help="how often each is measured, for a second (3)")
    parser.add_argument("--targets", action="store_true", help="measure only what has a target")
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        sys.exit("FAILED: the benchmark needs two cores")
    on_load_core, on_sidecar_core = (["taskset", "--cpu-list", str(core)] for core in cores[:2])
    # Not in /tmp, which may be memory: the audit file belongs on a disk.
    with tempfile.TemporaryDirectory(prefix="bench-", dir=CACHE) as folder:
        bench = Bench(
            arguments.programs.resolve(), Path(folder), on_load_core, on_sidecar_core, arguments.rounds
        )
        if not arguments.targets:
            print(features_table(bench), end="\n\n", flush=True)
        print(targets_table(bench))


if __name__ == "__main__":
    main()
