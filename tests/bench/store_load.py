"""Fills the audit store through its own port, times queries over it, and times a sidecar's writes."""

import argparse
import http.client
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from bench.table import markdown_table
from support.locations import CACHE, REPOSITORY
from support.processes import cpu_seconds, memory_bytes
from support.sidecar import running_sidecar
from support.store import Store, prepared_store
from support.store_peers import STORE_PORT, http_server, reply

LEAST_RATE = 20_000
SLOWEST_QUERY_MS = 200
PODS, NAMESPACES, TOOLS, CALLS_PER_BATCH = 100, 10, 20, 300
START = datetime.now(UTC) - timedelta(days=7)
# What an agent's calls differ in. Each is replaced in a line that a real sidecar wrote.
FIELDS = ("id", "time", "decision", "tool", "session", "seq", "hash")
QUERIES = {
    "newest of all namespaces": "query -A",
    "denials in a namespace": "query -n team3 --decision deny",
    "one tool's denials": "query -A --decision deny --tool tool7",
    "a workload, some days ago": "query -n team3 --workload Job/agent13 --since 6d --until 3d",
    "a pod's denials": "query -n team3 --pod agent13-a --decision deny",
    "a session": "query -n team3 --session s13-1",
    "no match": "query -A --reason overloaded",
    "one call's story": "show -A 0000000d-0000-7000-8000-000000000001",
}


def sidecar_cost(folder: Path, programs: Path, calls: int, earlier: bytes, times: int) -> float:
    """Microseconds of CPU for each allowed call, with `earlier` in the audit file this many times."""
    folder.mkdir()
    with (folder / "audit.jsonl").open("wb") as log:
        log.writelines(earlier for _ in range(times))
    with http_server(lambda *_: reply({})) as port:
        url, tools = f"http://127.0.0.1:{port}", [{"name": "get", "method": "GET", "path": "/records/{id}"}]
        server = {"name": "rest", "protocol": "http", "url": url, "dataClass": "internal", "tools": tools}
        with (
            running_sidecar(folder, {"servers": [server]}, "production", profile=str(programs)) as sidecar,
            closing(http.client.HTTPConnection("127.0.0.1", sidecar.port)) as agent,
        ):
            for _ in range(calls):
                agent.request("GET", f"{url}/records/1", headers={"Callward-Session": "s"})
                agent.getresponse().read()
            return cpu_seconds(sidecar.process.pid) / calls * 1e6


def template(line: bytes) -> bytes:
    for field in FIELDS:
        line = re.sub(rf'("{field}":"?)[^",]*'.encode(), rf"\1%({field})b".encode(), line, count=1)
    return line


def batches(call: tuple[bytes, bytes], total: int) -> Iterator[tuple[str, bytes]]:
    """Pods take turns. One call in 50 is denied, and the times cover a week."""
    decision, outcome = map(template, call)
    count = total // (2 * CALLS_PER_BATCH)
    for number in range(count):
        turn, pod = divmod(number, PODS)
        when = (START + timedelta(days=7) * number / count).strftime("%Y-%m-%dT%H:%M:%S.%%06dZ").encode()
        lines = []
        for index in range(CALLS_PER_BATCH):
            serial = turn * CALLS_PER_BATCH + index
            values = {
                b"id": b"%08x-0000-7000-8000-%012x" % (number, index),
                b"time": when % index,
                b"decision": b"deny" if serial % 50 == 7 else b"allow",
                b"tool": b"tool%d" % (serial % TOOLS),
                b"session": b"s%d-%d" % (pod, serial // 30),
                b"seq": b"%d" % (2 * serial + 1),
                b"hash": b"%064x" % serial,
            }
            lines.append(decision % values)
            values[b"seq"] = b"%d" % (2 * serial + 2)
            lines.append(outcome % values)
        yield f"team{pod % NAMESPACES}:agent{pod}-a", b"".join(lines)


def fill(store: Store, work: Iterator[tuple[str, bytes]], seconds: float) -> list[float]:
    """When each batch was acknowledged. Eight are in flight at once."""
    start, times = time.monotonic(), [0.0]

    def send(connection: http.client.HTTPSConnection, token: str, lines: bytes) -> None:
        connection.request("POST", "/v1/records", lines, {"Authorization": f"Bearer {token}"})
        answer = connection.getresponse()
        assert (answer.status, answer.read()) == (200, b"")
        times.append(time.monotonic() - start)

    connections = [
        http.client.HTTPSConnection("127.0.0.1", STORE_PORT, context=store.api.trust) for _ in range(8)
    ]
    with ThreadPoolExecutor(len(connections)) as pool:
        sending = [pool.submit(connection.connect) for connection in connections]
        for number, batch in enumerate(work):
            lane = number % len(connections)
            sending[lane].result()
            if times[-1] > seconds:
                break
            sending[lane] = pool.submit(send, connections[lane], *batch)
        for last in sending:
            last.result()
    return times


def query_ms(store: Store, arguments: str) -> tuple[float, float]:
    """The first run and the median of five, of the whole command."""
    runs = []
    for _ in range(5):
        start = time.monotonic()
        result = store.audit(*arguments.split())
        runs.append((time.monotonic() - start) * 1000)
        assert result.returncode == 0, result.stderr
        assert bool(result.stdout) != ("overloaded" in arguments), arguments
    return runs[0], statistics.median(runs)


def measure(options: argparse.Namespace, folder: Path) -> bool:
    programs = options.programs.resolve()
    with prepared_store(folder, programs, options.database) as store:
        fresh = sidecar_cost(folder / "fresh", programs, options.calls, b"", 0)
        with (folder / "fresh/audit.jsonl").open("rb") as log:
            call = log.readline(), log.readline()
        later = sidecar_cost(folder / "later", programs, options.calls, b"".join(call), options.lines // 2)
        (folder / "later/audit.jsonl").unlink()

        store.start()
        times = fill(store, batches(call, options.records), options.seconds)
        stored, tenth = int(store.metric("callward_store_records_total")), len(times) // 10
        assert stored == (len(times) - 1) * 2 * CALLS_PER_BATCH
        first, last = (
            tenth * 2 * CALLS_PER_BATCH / span for span in (times[tenth], times[-1] - times[-1 - tenth])
        )
        figures = {
            "records stored": f"{stored:,}",
            "records a second": f"{stored / times[-1]:,.0f}",
            "in the first and the last tenth": f"{first:,.0f} and {last:,.0f}",
            "the store's CPU for each": f"{cpu_seconds(store.process.pid) / stored * 1e6:.1f} µs",
            "the store's peak memory": f"{memory_bytes(store.process.pid, 'VmHWM') >> 20} MB",
            "a sidecar's CPU for a call, on an empty log": f"{fresh:.0f} µs",
            f"and after {options.lines:,} lines": f"{later:.0f} µs",
        }
        if not store.postgres:
            figures["disk for each record"] = f"{(folder / 'volume/audit.db').stat().st_size // stored} bytes"
        queries = {name: query_ms(store, arguments) for name, arguments in QUERIES.items()}
    print(markdown_table([options.database, ""], figures.items()), end="\n\n")
    rows = ([name, *(f"{ms:.0f} ms" for ms in both)] for name, both in queries.items())
    print(markdown_table(["`callward audit`", "First run", "Median"], rows))
    is_full = options.records - stored < 2 * CALLS_PER_BATCH
    is_quick = all(median <= SLOWEST_QUERY_MS for _, median in queries.values())
    return bool(is_full and is_quick and stored / times[-1] >= LEAST_RATE)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--programs", type=Path, default=REPOSITORY / "target/release", help="the binaries")
    parser.add_argument("--no-build", action="store_true", help="use them as they are")
    parser.add_argument("--database", choices=["sqlite", "postgres"], default="sqlite", help="what to fill")
    parser.add_argument("--records", type=int, default=5_000_000, help="about 1 KB of disk each")
    parser.add_argument("--seconds", type=float, default=200, help="stop filling after this long")
    parser.add_argument("--lines", type=int, default=1_000_000, help="in the sidecar's long log")
    parser.add_argument("--calls", type=int, default=10_000, help="through each sidecar")
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        if not measure(parser.parse_args(), Path(folder)):
            sys.exit(f"missed: all records, {LEAST_RATE:,} a second, and queries in {SLOWEST_QUERY_MS} ms")


if __name__ == "__main__":
    main()
