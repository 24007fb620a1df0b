"""Measures approvals, and fails where a goal is missed.

latency: on the test cluster, from the API server accepting an approval to the held call reaching
its server. It uses a cluster that is up, or else starts one and stops it again. Needs root.
held: without a cluster, allowed calls with none and with 1,000 held ones, within the default limits.

With --no-build, the programs and a running cluster's release are used as they are.
"""

import argparse
import sys

from bench import approval_latency, held_calls


def main() -> list[str]:
    parser = argparse.ArgumentParser(
        "tests/bench/approvals", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=["latency", "held"], help="run one part")
    parser.add_argument("--no-build", action="store_true", help="build nothing")
    parser.add_argument("--calls", type=int, default=30, help="approvals to time")
    parser.add_argument("--rounds", type=int, default=3, help="times to compare none with 1,000 held")
    parser.add_argument("--seconds", type=int, default=5, help="length of each run of allowed calls")
    parser.add_argument("--profile", choices=["release", "debug"], default="release", help="for `held`")
    arguments = parser.parse_args()
    faults = []
    # First, so that a cluster that is started here does not take its cores.
    if arguments.only != "latency":
        faults += held_calls.measure(arguments.profile, arguments.rounds, arguments.seconds)
    if arguments.only != "held":
        faults += approval_latency.measure(arguments.calls, build=not arguments.no_build)
    return faults


if __name__ == "__main__":
    sys.exit("\n".join(f"FAILED: {fault}" for fault in main()) or None)
