"""Measures the sidecar, with audit and metrics on, beside Envoy, HAProxy and nginx, in about six minutes.

The load and the upstream share one core and the proxy has another. The proxies take turns, and the
figures are medians of the rounds. Only ratios within one run mean anything. Where a proxy's core was
not kept busy, calls a CPU second are given too. A warm-up checks each reply's body, and the timed rounds
each status and the total size. It needs root, for a network of its own. It fails on a wrong reply or
record, not on a missed target.
"""

import argparse
import os
import resource
import sys
import time
from pathlib import Path

from bench import footprint, speed
from bench.results import Results, tables
from bench.rig import running_rig
from bench.workloads import WORKLOADS
from support.locations import built_program
from support.network import private_network

TWICE_ENVOY = {
    "rest": "REST",
    "https": "HTTPS on both sides",
    "http2": "HTTP/2 with TLS on both sides",
    "new-tls": "A new TLS connection a call",
    "64kb": "64 KB body",
    "1mb": "1 MB body",
    "streams": "Ten events, written apart",
    "bursts": "Ten events, written together",
    "denials": "Denials",
}
ROWS = ["small", "latency", *TWICE_ENVOY, "passthrough", "memory", "start"]
PEERS = {"small": ["envoy", "haproxy", "nginx"], "latency": ["envoy", "nginx"], "passthrough": ["haproxy"]}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    parser.add_argument("rows", nargs="*", choices=ROWS, metavar="ROW", help=f"of {', '.join(ROWS)} (all)")
    parser.add_argument(
        "--programs", type=Path, help="the folder with callward-sidecar (build target/release)"
    )
    parser.add_argument("--seconds", type=int, default=3, help="length of each measurement (3)")
    rounds = "how often each is repeated (3). The small call has twice as many and one more"
    parser.add_argument("--rounds", type=int, default=3, help=rounds)
    return parser.parse_args()


def measure(row: str, programs: Path, rounds: int, seconds: int, results: Results) -> None:
    workload = WORKLOADS.get(row, WORKLOADS["small"])
    with private_network(), running_rig(programs, workload, PEERS.get(row, ["envoy"])) as rig:
        match row:
            case "small":
                targets = {"envoy": 4, "nginx": 0.65}
                speed.throughput(rig, "Small MCP call", targets, rounds * 2 + 1, seconds, results)
            case "latency":
                speed.latency(rig, rounds, seconds, results)
            case "passthrough":
                speed.throughput(rig, "Passthrough of TLS", {"haproxy": 0.9}, rounds, seconds, results)
            case "memory":
                footprint.memory(rig, results)
            case "start":
                footprint.start(rig, results)
            case _:
                speed.throughput(rig, TWICE_ENVOY[row], {"envoy": 2}, rounds, seconds, results)


def main() -> None:
    arguments = parse_arguments()
    if len(os.sched_getaffinity(0)) < 2 or os.geteuid():
        sys.exit("FAILED: the benchmark needs two cores, and root")
    profile = str(arguments.programs.resolve()) if arguments.programs else "release"
    programs = built_program("callward-sidecar", profile).parent
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    rows: dict[str, Results] = {}
    for row in arguments.rows or ROWS:
        results, began = rows.setdefault(row, Results()), time.monotonic()
        try:
            measure(row, programs, arguments.rounds, arguments.seconds, results)
        except KeyboardInterrupt:
            results.faults.append("interrupted")
            break
        except Exception as error:
            results.faults.append(repr(error))
        news = results.faults or [" | ".join(line) for line in results.verdicts]
        print(f"{row}, {time.monotonic() - began:.0f} s", *news, sep="\n  ", file=sys.stderr)
    print(tables(rows))
    faults = [f"FAILED: {row}: {fault}" for row, results in rows.items() for fault in results.faults]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
