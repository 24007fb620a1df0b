"""Sends the release sidecar heavy requests, alone and many at once, in a 64 MB memory cgroup.

Each row has a fresh sidecar. The run fails if it dies, stops answering, forwards what is past its
limits, or refuses a lone request that is inside them. Needs root.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path

from bench import peers
from bench.cgroup import memory_cgroup
from bench.heavy_requests import SHAPES
from bench.load import Load, send_once
from bench.stalls import ROUTES, STALLS, hold
from bench.table import markdown_table
from bench.workloads import ALLOWED_TOOL, ALLOWED_TOOLS, DENIED_TOOL, WORKLOADS, policy_spec
from support.locations import CACHE
from support.processes import cpu_seconds, free_port, is_listening, memory_bytes, serving, wait_until
from support.sidecar import Sidecar, running_sidecar

MEMORY_LIMIT = 64_000_000
PIECE = 1 << 16
CALLERS = 1000
# Three paths through the sidecar: arguments only digested, read by a condition, kept in the record.
CONDITIONAL_TOOL = ALLOWED_TOOLS[1]
TOOLS = (ALLOWED_TOOL, CONDITIONAL_TOOL, DENIED_TOOL)
RULE = {
    "name": "few-rows",
    "match": {"tools": [CONDITIONAL_TOOL]},
    "when": "args.limit > 500",
    "decision": "deny",
}
HEADER = (
    *("Requests", "Scale", "Largest KB", "One alone ms", "Crowd s", "Crowd CPU s", "Crowd's replies"),
    *("Small call meanwhile", "Peak RSS MB", "Peak cgroup MB", "Answers after"),
)
STALL_HEADER = ("Stall", "Connections", "Idle RSS MB", "Small call meanwhile", "Peak RSS MB", "Answers after")
CALLERS_HEADER = ("Callers", "Calls a second", "Not passed", "Peak RSS MB")


@dataclass(frozen=True)
class Request:
    shape: str
    tool: str
    scale: int


@cache
def body_of(request: Request) -> bytes:
    return SHAPES[request.shape].body(request.tool, request.scale)


async def write_request(writer: asyncio.StreamWriter, request: Request, upstream_port: int) -> None:
    shape, body = SHAPES[request.shape], memoryview(body_of(request))
    head = [
        "POST /mcp HTTP/1.1",
        f"Host: 127.0.0.1:{upstream_port}",
        "Content-Type: application/json",
        "Accept: application/json, text/event-stream",
        f"Content-Length: {len(body)}",
        *(["Content-Encoding: gzip"] if shape.compressed else []),
    ]
    writer.write("\r\n".join([*head, "", ""]).encode())
    # A refusal may come, and close the connection, before the body is out.
    with suppress(ConnectionError):
        for start in range(0, len(body), PIECE):
            writer.write(body[start : start + PIECE])
            await writer.drain()
            # A slow body takes three seconds at any scale.
            await asyncio.sleep(3 * PIECE / len(body) if shape.slow else 0)


async def exchange(request: Request, port: int, upstream_port: int) -> str:
    """The reply in a word: the decision of a 200, any other status, `closed` or `timeout`."""
    try:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
    except ConnectionError:
        return "closed"
    writing = asyncio.create_task(write_request(writer, request, upstream_port))
    try:
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 60)
    except (ConnectionError, asyncio.IncompleteReadError):
        return "closed"
    except TimeoutError:
        return "timeout"
    finally:
        writing.cancel()
        writer.transport.abort()
    status_line, *lines = head.decode().lower().strip().split("\r\n")
    status = status_line.split()[1]
    headers = dict(line.split(": ", 1) for line in lines)
    return headers.get("callward-decision", status) if status == "200" else status


def small_call_passes(sidecar: Sidecar, upstream_port: int) -> bool:
    try:
        return send_once(WORKLOADS["small"], sidecar.port, upstream_port) == (200, peers.UPSTREAM_REPLY)
    except OSError:
        return False


async def send_crowd(crowd: list[Request], sidecar: Sidecar, upstream_port: int) -> tuple[list[str], bool]:
    """The crowd's replies, and whether an ordinary call got through in their midst."""
    replies = asyncio.gather(*(exchange(request, sidecar.port, upstream_port) for request in crowd))
    await asyncio.wait([replies], timeout=0.2)
    served = await asyncio.to_thread(small_call_passes, sidecar, upstream_port)
    return await replies, served


def measure(name: str, crowd: list[Request], folder: Path, upstream_port: int) -> tuple[list[str], list[str]]:
    """One row of the table, and what went wrong."""
    first, scale = crowd[0], crowd[0].scale
    largest = max(len(body_of(request)) for request in crowd)
    spec = policy_spec(True, upstream_port) | {"rules": [RULE]}
    with (
        memory_cgroup(MEMORY_LIMIT) as cgroup,
        running_sidecar(folder, spec, "production", profile="release", launcher=cgroup.launcher) as sidecar,
    ):
        pid, started = sidecar.process.pid, time.monotonic()
        alone = asyncio.run(exchange(first, sidecar.port, upstream_port))
        alone_seconds = time.monotonic() - started
        denied_alone = asyncio.run(exchange(replace(first, tool=DENIED_TOOL), sidecar.port, upstream_port))
        crowd_started, cpu_before = time.monotonic(), cpu_seconds(pid)
        replies, served = asyncio.run(send_crowd(crowd, sidecar, upstream_port))
        crowd_seconds, cpu = time.monotonic() - crowd_started, cpu_seconds(pid) - cpu_before
        try:
            wait_until(partial(small_call_passes, sidecar, upstream_port), "an answer", seconds=5)
            answers, peak = True, f"{memory_bytes(pid, 'VmHWM') / 1e6:.1f}"
        except TimeoutError:
            answers, peak = False, "-"
        row = [
            *(name, f"{scale}x", f"{largest / 1e3:,.0f}", f"{alone_seconds * 1e3:.0f} ({alone})"),
            *(f"{crowd_seconds:.2f}", f"{cpu:.2f}"),
            ", ".join(f"{count} {reply}" for reply, count in Counter(replies).most_common()),
            *("passed" if served else "refused", peak, f"{cgroup.peak_bytes() / 1e6:.1f}"),
            "yes" if answers else "NO",
        ]
        exit_code = sidecar.process.poll()

    forwarded = [request for request, reply in zip(crowd, replies, strict=True) if reply == "allow"]
    checks = {
        f"the sidecar stopped answering (exit code {exit_code})": answers,
        f"a lone request got {alone}": (alone == "allow") == SHAPES[first.shape].may_pass,
        f"a lone denied request got {denied_alone}": (denied_alone == "deny") == SHAPES[first.shape].may_pass,
        "a request got no reply in time": "timeout" not in replies,
        "a request was forwarded that must not be": all(
            SHAPES[request.shape].may_pass and request.tool != DENIED_TOOL for request in forwarded
        ),
    }
    return row, [f"FAILED: {name} at {scale}x: {fault}" for fault, holds in checks.items() if not holds]


def measure_stall(name: str, folder: Path) -> tuple[list[str], list[str]]:
    """As `measure`, for the table of stalls."""
    port = free_port()
    files = {"name": "files", "protocol": "http", "url": f"http://127.0.0.1:{port}", "dataClass": "public"}
    spec = {"servers": [*policy_spec(True, port)["servers"], {**files, "tools": ROUTES}]}
    with (
        memory_cgroup(MEMORY_LIMIT) as cgroup,
        running_sidecar(folder, spec, "production", profile="release", launcher=cgroup.launcher) as sidecar,
    ):
        pid, probe = sidecar.process.pid, partial(small_call_passes, sidecar, port)
        idle = memory_bytes(pid, "VmRSS")
        meanwhile, after = asyncio.run(hold(STALLS[name], sidecar.port, port, probe))
        peak = f"{memory_bytes(pid, 'VmHWM') / 1e6:.1f}" if after else "-"
    row = [name, str(STALLS[name].count), f"{idle / 1e6:.1f}", "passed" if meanwhile else "refused", peak]
    faults = [] if after else [f"FAILED: {name}: the sidecar stopped answering"]
    return [*row, "yes" if after else "NO"], faults


def measure_callers(folder: Path, upstream_port: int) -> tuple[list[str], list[str]]:
    """As `measure`, for small calls on many connections, all of which must pass."""
    spec, load = policy_spec(True, upstream_port), Load(WORKLOADS["small"], upstream_port, folder, [])
    with (
        memory_cgroup(MEMORY_LIMIT) as cgroup,
        running_sidecar(folder, spec, "production", profile="release", launcher=cgroup.launcher) as sidecar,
    ):
        run = load.run(sidecar.port, CALLERS, 10, peers.UPSTREAM_REPLY)
        peak = memory_bytes(sidecar.process.pid, "VmHWM")
    lost = run.wrong + run.broken
    faults = [f"FAILED: callers: {run}"] if lost or not run.calls else []
    return [str(CALLERS), f"{run.rate:,.0f}", str(lost), f"{peak / 1e6:.1f}"], faults


def main() -> str | None:
    crowds = {name: [name] for name in SHAPES} | {"mixed": list(SHAPES)}
    names = [*crowds, "callers", *STALLS]
    parser = argparse.ArgumentParser(prog="tests/bench/limits", description=__doc__)
    parser.add_argument("--requests", type=int, default=64, help="how many are sent at once (64)")
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="rows to run (all)")
    parser.add_argument("--no-build", action="store_true", help="use the release build that is there")
    arguments = parser.parse_args()

    rows, caller_rows, stall_rows, faults, port = [], [], [], [], free_port()
    with tempfile.TemporaryDirectory(prefix="limits-", dir=CACHE) as temporary:
        folder = Path(temporary)
        with serving(
            peers.upstream(folder, port, True), folder / "upstream.log", partial(is_listening, port)
        ):
            for name in (name for name in crowds if name in arguments.only):
                for scale in (1, 10):
                    print(f"{name} at {scale}x", file=sys.stderr)
                    kinds = [Request(shape, tool, scale) for tool in TOOLS for shape in crowds[name]]
                    crowd = list(islice(cycle(kinds), arguments.requests))
                    row, found = measure(name, crowd, folder / f"{name}-{scale}", port)
                    rows.append(row)
                    faults += found
                    body_of.cache_clear()
            if "callers" in arguments.only:
                row, found = measure_callers(folder / "callers", port)
                caller_rows.append(row)
                faults += found
        for name in (name for name in STALLS if name in arguments.only):
            print(name, file=sys.stderr)
            row, found = measure_stall(name, folder / name)
            stall_rows.append(row)
            faults += found
    tables = {HEADER: rows, CALLERS_HEADER: caller_rows, STALL_HEADER: stall_rows}
    print(*(markdown_table(*table) for table in tables.items()), sep="\n\n")
    return "\n".join(faults) or None


if __name__ == "__main__":
    sys.exit(main())
