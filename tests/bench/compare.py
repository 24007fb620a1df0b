"""Measures the sidecar, with audit and metrics on, beside Envoy, HAProxy and nginx.

wrk and the upstream share one core and the proxy has another. Throughput and CPU are taken at 32
connections, latency at one. The proxies take turns within each round, and the table holds the
medians of the rounds. Only ratios within one run mean anything.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

from bench import peers
from bench.load import Load, Run, send_once
from bench.table import markdown_table
from bench.workloads import WORKLOADS, policy_spec
from support.locations import CACHE
from support.processes import Command, cpu_seconds, free_port, is_listening, memory_bytes, serving
from support.sidecar import Sidecar, running_sidecar

PROXIES = ["callward", *peers.PEERS]
CONNECTIONS = 32
REQUIRED_RATIO_TO_ENVOY = 3


@dataclass
class Proxy:
    """A running proxy and its results, one entry a round."""

    name: str
    pid: int
    port: int
    idle_bytes: int = 0
    busy: list[Run] = field(default_factory=list)
    single: list[Run] = field(default_factory=list)
    cpu_micros: list[float] = field(default_factory=list)
    added_p50: list[int] = field(default_factory=list)
    added_p99: list[int] = field(default_factory=list)

    @property
    def rate(self) -> float:
        return median(run.calls / run.seconds for run in self.busy)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("--seconds", type=int, default=5, help="length of each measurement (5)")
    parser.add_argument("--rounds", type=int, default=3, help="how often each is repeated (3)")
    parser.add_argument("--only", nargs="+", choices=PROXIES, default=PROXIES, help="proxies to run (all)")
    gate = f"the default, small, fails below {REQUIRED_RATIO_TO_ENVOY}x Envoy"
    parser.add_argument("--workload", choices=WORKLOADS, default="small", help=gate)
    parser.add_argument("--no-build", action="store_true", help="use the release build that is there")
    return parser.parse_args()


def start_peer(stack: ExitStack, name: str, load: Load, launcher: Command) -> Proxy:
    port = free_port()
    command = [*launcher, *peers.PEERS[name](load.folder, port, load.upstream_port, load.workload)]
    process = stack.enter_context(serving(command, load.folder / f"{name}.log", partial(is_listening, port)))
    return Proxy(name, process.pid, port)


def measure_round(proxies: list[Proxy], load: Load, seconds: int) -> None:
    direct = load.run(load.upstream_port, 1, seconds)
    for proxy in proxies:
        cpu_before = cpu_seconds(proxy.pid)
        busy = load.run(proxy.port, CONNECTIONS, seconds)
        proxy.cpu_micros.append((cpu_seconds(proxy.pid) - cpu_before) * 1e6 / max(busy.calls, 1))
        single = load.run(proxy.port, 1, seconds)
        proxy.busy.append(busy)
        proxy.single.append(single)
        proxy.added_p50.append(single.p50 - direct.p50)
        proxy.added_p99.append(single.p99 - direct.p99)


def reply_faults(proxy: Proxy, load: Load) -> Iterator[str]:
    denies = load.workload.decision == "deny" and proxy.name != "nginx"
    # The sidecar denies an MCP call with a tool error in a 200, the others with a 403.
    refuses = denies and proxy.name != "callward"
    status, body = send_once(load.workload, proxy.port, load.upstream_port)
    if status != (403 if refuses else 200) or (body == peers.UPSTREAM_REPLY) == denies:
        yield f"{proxy.name} answered {status}: {body[:300]}"
    for run in (*proxy.busy, *proxy.single):
        if run.broken or not run.calls or run.refused != (run.calls if refuses else 0):
            yield f"{proxy.name} had failed replies: {run}"


def record_faults(sidecar: Sidecar, proxy: Proxy, decision: str) -> Iterator[str]:
    """Call after reply_faults, whose one request is counted here."""
    answered = 1 + sum(run.calls for run in (*proxy.busy, *proxy.single))
    # wrk hangs up on the calls that are in flight when its time is over.
    abandoned = len(proxy.busy) * (CONNECTIONS + 1)
    recorded = Counter(record["decision"] for record in sidecar.decisions())
    counted = sidecar.counter("callward_decisions_total", decision=decision)
    print(f"\nCallward answered {answered:,} calls, recorded {recorded.total():,} and counted {counted:,}.")
    if recorded != {decision: counted} or not answered <= counted <= answered + abandoned:
        yield f"the audit records {dict(recorded)} and the counter do not match the calls made"


def results_table(proxies: dict[str, Proxy]) -> str:
    def ratio(proxy: Proxy, other: str) -> str:
        return f"{proxy.rate / proxies[other].rate:.2f}" if other in proxies else "-"

    header = ("Proxy", "Calls/s", "x Envoy", "x nginx", "CPU µs a call", "Added p50 / p99 µs", "Idle RSS MB")
    rows = (
        (
            proxy.name,
            f"{proxy.rate:,.0f}",
            ratio(proxy, "envoy"),
            ratio(proxy, "nginx"),
            f"{median(proxy.cpu_micros):.1f}",
            f"{median(proxy.added_p50):.0f} / {median(proxy.added_p99):.0f}",
            f"{proxy.idle_bytes / 1e6:.1f}",
        )
        for proxy in proxies.values()
    )
    return markdown_table(header, rows)


def compare(arguments: argparse.Namespace, stack: ExitStack) -> list[str]:
    """Prints the results and returns what is wrong with them."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        return ["the benchmark needs two cores"]
    on_load_core, on_proxy_core = (["taskset", "--cpu-list", str(core)] for core in cores[:2])
    # Not in /tmp, which may be memory: the audit file belongs on a disk.
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=CACHE)))
    workload = WORKLOADS[arguments.workload]
    load = Load(workload, free_port(), folder, on_load_core)
    upstream = [*on_load_core, *peers.upstream(folder, load.upstream_port, workload.is_large)]
    stack.enter_context(serving(upstream, folder / "upstream.log", partial(is_listening, load.upstream_port)))

    proxies: dict[str, Proxy] = {}
    sidecar = None
    for name in dict.fromkeys(arguments.only):
        if name == "callward":
            spec = policy_spec(workload.is_mcp, load.upstream_port)
            sidecar = stack.enter_context(
                running_sidecar(folder / name, spec, "production", profile="release", launcher=on_proxy_core)
            )
            proxies[name] = Proxy(name, sidecar.process.pid, sidecar.port)
        else:
            proxies[name] = start_peer(stack, name, load, on_proxy_core)
    for proxy in proxies.values():
        proxy.idle_bytes = memory_bytes(proxy.pid, "VmRSS")

    for number in range(1, arguments.rounds + 1):
        print(f"Round {number} of {arguments.rounds}: {arguments.workload}", file=sys.stderr)
        measure_round(list(proxies.values()), load, arguments.seconds)
    print(results_table(proxies))

    faults = [fault for proxy in proxies.values() for fault in reply_faults(proxy, load)]
    if sidecar:
        faults += record_faults(sidecar, proxies["callward"], workload.decision)
    if sidecar and "envoy" in proxies and arguments.workload == "small":
        ratio = proxies["callward"].rate / proxies["envoy"].rate
        if ratio < REQUIRED_RATIO_TO_ENVOY:
            faults.append(f"{ratio:.2f}x Envoy is below the required {REQUIRED_RATIO_TO_ENVOY}x")
    return faults


if __name__ == "__main__":
    with ExitStack() as processes:
        found = compare(parse_arguments(), processes)
    sys.exit("\n".join(f"FAILED: {fault}" for fault in found) or None)
