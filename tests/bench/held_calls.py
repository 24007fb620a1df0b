"""What a full house of held calls costs the allowed ones."""

import os
import resource
import socket
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from bench import peers
from bench.load import Load, Run
from bench.table import markdown_table
from bench.workloads import ALLOWED_TOOLS, WORKLOADS, policy_spec, tool_call
from support.locations import CACHE
from support.processes import free_port, is_listening, memory_bytes, serving, wait_until
from support.sidecar import Sidecar, running_sidecar

# The defaults of heldCalls and pendingApprovals, and the chart's memory limit.
HELD, APPROVALS, MEMORY_LIMIT = 1000, 50, 64 << 20
CONNECTIONS = 32
# Runs on one machine differ by a few percent.
LEAST_RATIO = 0.9
HELD_TOOL = ALLOWED_TOOLS[1]
RULE = {"name": "ask", "match": {"tools": [HELD_TOOL]}, "decision": "escalate"}
HEADER = ("Held calls", "Allowed calls/s", "One at a time p50 / p99 µs", "RSS MB")


@contextmanager
def holding(sidecar: Sidecar, upstream_port: int, count: int) -> Iterator[None]:
    """Each call has a connection of its own and asks for progress, which is the dearest kind."""

    def await_held(wanted: int) -> None:
        wait_until(lambda: sidecar.counter("callward_held_calls") == wanted, f"{wanted} held calls")

    with ExitStack() as stack:
        agents = []
        for index in range(count):
            body = tool_call(HELD_TOOL, b'{"id":%d},"_meta":{"progressToken":1}' % (index % APPROVALS))
            head = (
                b"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:%d\r\nAccept: text/event-stream\r\n" % upstream_port
            )
            agents.append(stack.enter_context(socket.create_connection(("127.0.0.1", sidecar.port), 60)))
            agents[-1].sendall(head + b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        for agent in agents:
            reply = agent.recv(4096)
            if b"text/event-stream" not in reply:
                raise RuntimeError(f"a call was not held: {reply!r}")
        await_held(count)
        yield
        await_held(count)
    await_held(0)


def measure(profile: str, rounds: int, seconds: int) -> list[str]:
    """Prints the results and returns what is wrong with them."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    cores = sorted(os.sched_getaffinity(0))
    on_load_core, on_sidecar_core = (["taskset", "--cpu-list", str(cores[it])] for it in (0, -1))
    results: dict[int, list[tuple[Run, Run, int]]] = {0: [], HELD: []}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=CACHE)))
        load = Load(WORKLOADS["small"], free_port(), folder, on_load_core)
        upstream = [*on_load_core, *peers.upstream(folder, load.upstream_port, False)]
        stack.enter_context(serving(upstream, folder / "log", partial(is_listening, load.upstream_port)))
        spec = {**policy_spec(True, load.upstream_port), "rules": [RULE], "approval": {"hold": "1h"}}
        sidecar = stack.enter_context(
            running_sidecar(folder / "sidecar", spec, "production", profile=profile, launcher=on_sidecar_core)
        )
        for count in [*results] * rounds:
            with holding(sidecar, load.upstream_port, count):
                busy, single = (load.run(sidecar.port, it, seconds) for it in (CONNECTIONS, 1))
                results[count].append((busy, single, memory_bytes(sidecar.process.pid, "VmRSS")))
        peak = memory_bytes(sidecar.process.pid, "VmHWM")
        counted = Counter(
            {it: sidecar.counter("callward_decisions_total", decision=it) for it in ("escalate", "deny")}
        )

    rates = {
        count: median(busy.calls / busy.seconds for busy, _, _ in runs) for count, runs in results.items()
    }
    rows = (
        (
            f"{count:,}",
            f"{rates[count]:,.0f}",
            f"{median(it.p50 for _, it, _ in runs):.0f} / {median(it.p99 for _, it, _ in runs):.0f}",
            f"{runs[0][2] / 1e6:.1f}",
        )
        for count, runs in results.items()
    )
    ratio = rates[HELD] / rates[0]
    print(f"{markdown_table(HEADER, rows)}\n\nRatio {ratio:.2f}. Peak RSS {peak / 1e6:.1f} MB.\n")
    failed = sum(it.refused + it.broken for runs in results.values() for run in runs for it in run[:2])
    faults = {
        f"{failed} allowed calls failed": failed > 0,
        f"the held calls were counted as {dict(counted)}": counted != Counter(escalate=HELD * rounds),
        f"held calls slowed allowed ones to {ratio:.2f}x": ratio < LEAST_RATIO,
        "the sidecar outgrew the chart's memory limit": peak > MEMORY_LIMIT,
    }
    return [fault for fault, is_found in faults.items() if is_found]
