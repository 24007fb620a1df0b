"""Throughput and latency of the proxies in a rig, with checks on their replies and our records."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from bench import peers
from bench.load import Run
from bench.results import NAMES, Results
from bench.rig import Proxy, Rig
from bench.workloads import Workload
from support.processes import wait_until

CONNECTIONS = 32
# Below this share of its core, the sidecar was waiting for the load.
SATURATED = 0.85
DECIDED = re.compile(rb'"type":"decision".*?"decision":"(\w+)"')


def connections_for(workload: Workload) -> int:
    # Thirty-two bodies of 1 MB would measure the queue for the sidecar's buffer.
    return 8 if len(workload.body or b"") > 500_000 else CONNECTIONS


def user_and_kernel_seconds(pid: int) -> tuple[float, float]:
    user, kernel = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return int(user) / os.sysconf("SC_CLK_TCK"), int(kernel) / os.sysconf("SC_CLK_TCK")


def expected_reply(workload: Workload, proxy: str) -> str:
    if workload.decision == "deny":
        return '"decision":"deny"' if proxy == "callward" else "RBAC: access denied"
    return "".join(peers.EVENTS) if workload.events else peers.UPSTREAM_REPLY


@dataclass
class Turns:
    """One proxy's runs. The first is a warm-up, in which every reply is read and compared."""

    rig: Rig
    proxy: Proxy
    connections: int
    runs: list[Run] = field(default_factory=list)
    user: float = 0
    kernel: float = 0

    def __post_init__(self) -> None:
        reply = expected_reply(self.rig.load.workload, self.proxy.name)
        self.warm_up = self.rig.load.run(self.proxy.port, self.connections, 1, reply)

    def take(self, seconds: int) -> None:
        user, kernel = user_and_kernel_seconds(self.proxy.pid)
        self.runs.append(self.rig.load.run(self.proxy.port, self.connections, seconds))
        user_after, kernel_after = user_and_kernel_seconds(self.proxy.pid)
        self.user += user_after - user
        self.kernel += kernel_after - kernel
        # Or the kernel would write our records out during a peer's turn.
        with (self.rig.sidecar.folder / "audit.jsonl").open("rb") as records:
            os.fsync(records)

    @property
    def rate(self) -> float:
        return median(run.rate for run in self.runs)

    @property
    def calls(self) -> int:
        return sum(run.calls for run in self.runs)

    @property
    def busy(self) -> float:
        return (self.user + self.kernel) / sum(run.seconds for run in self.runs)

    @property
    def calls_a_cpu_second(self) -> float:
        return self.calls / (self.user + self.kernel)

    def profile(self, title: str) -> list[str]:
        rates = [run.rate for run in self.runs]
        cpu = (f"{seconds * 1e6 / self.calls:,.1f}" for seconds in (self.user, self.kernel))
        spread = f"{min(rates):,.0f} to {max(rates):,.0f}"
        return [title, NAMES[self.proxy.name], f"{self.rate:,.0f}", spread, *cpu, f"{self.busy:.0%}"]

    def reply_faults(self) -> list[str]:
        # The sidecar denies an MCP call with a tool error in a 200, Envoy with a 403.
        refuses = self.rig.load.workload.decision == "deny" and self.proxy.name != "callward"
        checked = self.warm_up

        def is_right(run: Run) -> bool:
            if run.broken or run.wrong or not run.calls or run.refused != (run.calls if refuses else 0):
                return False
            # Replies in flight count in part, and framing and headers vary a little.
            slack = 0.05 + self.connections / max(min(run.calls, checked.calls), 1)
            return (
                abs(run.received * checked.calls / run.calls - checked.received) <= slack * checked.received
            )

        return [
            f"{self.proxy.name} had wrong replies: {run}"
            for run in (checked, *self.runs)
            if not is_right(run)
        ]


def record_faults(ours: Turns) -> list[str]:
    sidecar, workload, runs = ours.rig.sidecar, ours.rig.load.workload, [ours.warm_up, *ours.runs]
    wait_until(lambda: not sidecar.counter("callward_open_connections"), "the last calls to end", 15)
    # The load hangs up on the calls that are in flight when its time is over.
    least, abandoned = sum(run.calls for run in runs), len(runs) * (ours.connections + 1)
    counted = sidecar.counter("callward_decisions_total")
    if workload.transport == "passthrough":
        relayed = sidecar.counter("callward_passthrough_total")
        is_right = not counted and len(runs) * ours.connections <= relayed <= abandoned
        return [] if is_right else [f"{relayed} connections were relayed, and {counted} calls decided"]
    # Stopping writes the last outcomes out.
    sidecar.process.terminate()
    sidecar.process.wait(30)
    recorded: Counter[str] = Counter()
    successes = 0
    with (sidecar.folder / "audit.jsonl").open("rb") as lines:
        for line in lines:
            if b'"type":"outcome"' in line:
                successes += b'"status":200' in line
            elif decided := DECIDED.search(line):
                recorded[decided[1].decode()] += 1
    # A connection that is dropped in its handshake or its body is recorded as a denial.
    cut_short = recorded.total() - recorded[workload.decision]
    ran = least <= successes <= counted if workload.decision == "allow" else not successes
    if ran and least <= counted - cut_short and recorded.total() == counted <= least + abandoned:
        return []
    return [f"{least} calls were answered, {counted} counted, {dict(recorded)} recorded, {successes} ran"]


def _begin(rig: Rig, connections: int) -> list[Turns]:
    return [Turns(rig, proxy, connections) for proxy in rig.proxies]


def _finish(title: str, everyone: list[Turns], results: Results) -> None:
    results.faults += [fault for turns in everyone for fault in turns.reply_faults()]
    results.profiles += [turns.profile(title) for turns in everyone if turns.calls]
    results.faults += record_faults(everyone[0])


def throughput(
    rig: Rig, title: str, targets: dict[str, float], rounds: int, seconds: int, results: Results
) -> None:
    ours, *others = everyone = _begin(rig, connections_for(rig.load.workload))
    for number in range(rounds):
        for turns in reversed(everyone) if number % 2 else everyone:
            turns.take(seconds)
    _finish(title, everyone, results)
    for peer in others:
        if least := targets.get(peer.proxy.name):
            figures = {"calls/s": (ours.rate, peer.rate)}
            if min(ours.busy, peer.busy) < SATURATED:
                figures["calls a CPU second"] = (ours.calls_a_cpu_second, peer.calls_a_cpu_second)
            for unit, (mine, theirs) in figures.items():
                target = f"at least {least}x"
                results.judge(
                    f"{title}, {unit}", mine, peer.proxy.name, theirs, target, mine >= least * theirs
                )


def latency(rig: Rig, rounds: int, seconds: int, results: Results) -> None:
    ours, *others = everyone = _begin(rig, 1)
    direct = []
    for _ in range(rounds):
        direct.append(rig.load.run(rig.load.upstream_port, 1, seconds))
        for turns in everyone:
            turns.take(seconds)
    _finish("Small MCP call, one connection", everyone, results)

    def added(turns: Turns, at: str) -> float:
        return float(median(getattr(a, at) - getattr(b, at) for a, b in zip(turns.runs, direct, strict=True)))

    for at in ("p50", "p99"):
        for peer in others:
            mine, theirs = added(ours, at), added(peer, at)
            measure = f"Added {at} at one connection, µs"
            if peer.proxy.name == "envoy":
                results.judge(measure, mine, "envoy", theirs, "at most 0.33x", mine * 3 <= theirs)
            else:
                results.judge(measure, mine, peer.proxy.name, theirs, "none", None)
