"""Samples the sidecar with perf under a workload, and adds up its CPU time by part. Needs root."""

import argparse
import re
import subprocess
from collections import Counter
from pathlib import Path

from bench.rig import running_rig
from bench.speed import connections_for
from bench.table import markdown_table
from bench.workloads import WORKLOADS
from support.locations import built_program
from support.network import private_network

SECONDS = 6
# The first pattern that a sample's stack of functions matches names its part. `^` is the innermost.
PARTS = {
    "Kernel: audit file": r"^k:(?s:.*)vfs_write",
    "Kernel: the rest": r"^k:",
    "SHA-256": r"^sha2::",
    "TLS": r"^.*\b(ring_core|ring::|rustls::|tokio_rustls::|fe4?_)",
    "hyper, h2, tokio": r"^.*\b(hyper|hyper_util|h2|http|http_body\w*|httparse|tokio|tokio_util|mio|bytes)::",
    "Callward": r"^.*\b(callward_\w+|jiter|serde\w*|prometheus|jiff|uuid)::",
    "Memory and the rest": r"",
}


def part_of(sample: str) -> str:
    frames = (line.split(maxsplit=1) for line in sample.strip().splitlines())
    stack = "\n".join(("k:" if address.startswith("ffff") else "") + name for address, name in frames)
    # A generic function counts for the crate that defines it, not for its type arguments.
    own = re.search(r"^<?callward_", stack)
    return "Callward" if own else next(part for part, pattern in PARTS.items() if re.search(pattern, stack))


def shares(programs: Path, row: str) -> list[str]:
    workload = WORKLOADS.get(row, WORKLOADS["small"])
    connections = 1 if row == "latency" else connections_for(workload)
    with private_network(), running_rig(programs, workload, []) as rig:
        data, (ours,) = rig.load.folder / "perf.data", rig.proxies
        rig.load.run(ours.port, connections, 1)
        record = ["perf", "record", "--quiet", "-g", f"--output={data}", f"--pid={ours.pid}"]
        with subprocess.Popen([*record, "sleep", str(SECONDS)]):
            rig.load.run(ours.port, connections, SECONDS)
        script = subprocess.check_output(["perf", "script", f"--input={data}", "--fields=ip,sym"], text=True)
    counts = Counter(part_of(sample) for sample in script.split("\n\n") if sample.strip())
    return [row, *(f"{counts[part] / counts.total():.0%}" for part in PARTS)]


def main() -> None:
    rows = [*WORKLOADS, "latency"]
    parser = argparse.ArgumentParser(prog="tests/bench/profile", description=__doc__)
    parser.add_argument("rows", nargs="*", choices=rows, metavar="ROW", help=f"of {', '.join(rows)} (all)")
    parser.add_argument("--programs", type=Path, help="the folder with an unstripped callward-sidecar")
    arguments = parser.parse_args()
    profile = str(arguments.programs.resolve()) if arguments.programs else "release"
    programs = built_program("callward-sidecar", profile).parent
    print(markdown_table(["Workload", *PARTS], [shares(programs, row) for row in arguments.rows or rows]))


if __name__ == "__main__":
    main()
