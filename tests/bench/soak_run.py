"""Keeps a local sidecar under light, mixed traffic while its policy is edited and its server restarted.

MCP and REST calls go over HTTP and HTTPS, with and without contracts. It fails unless every decision is
right, memory and open files stay flat, and the replies, counters, records and the server's log all agree.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import yaml

from bench.soak_traffic import SECRET, TENANT, Route, Traffic, rules
from support.certificates import issue_certificates
from support.locations import CACHE, built_program
from support.processes import cpu_seconds, free_port, is_listening, memory_bytes, serving, wait_until
from support.sidecar import running_sidecar, store_secret

AGENTS, PAUSE = 4, 0.08
EDIT_EVERY, RESTART_EVERY = 7, 23
# From the run's second quarter to its last. In 20 minutes, 1 MB is about 35 bytes a call.
MOST_GROWTH = {"Own memory, MB": 1, "Open files": 6}

type Server = Callable[[], AbstractContextManager[object]]


@dataclass
class Course:
    edits: int = 0
    restarts: int = 0
    samples: list[tuple[float, int]] = field(default_factory=list)


def edit_policy(traffic: Traffic, number: int) -> None:
    sidecar = traffic.sidecar
    file, draft = sidecar.folder / "policy.yaml", sidecar.folder / "policy.draft"
    policy = yaml.safe_load(file.read_text())
    policy["spec"]["rules"] = rules(not traffic.is_switched_off, number)
    draft.write_text(json.dumps(policy))

    def applied() -> int:
        return sidecar.counter("callward_policy_updates_total", result="applied")

    with traffic.steady:
        before = applied()
        draft.replace(file)
        wait_until(lambda: applied() > before, "the edit to apply")
        traffic.is_switched_off = not traffic.is_switched_off


def drive(traffic: Traffic, server: Server, seconds: float) -> Course:
    course, pid, began = Course(), traffic.sidecar.process.pid, time.monotonic()
    agents = [threading.Thread(target=traffic.act_as_agent, args=(seed, PAUSE)) for seed in range(AGENTS)]
    with ExitStack() as running:
        running.enter_context(server())
        for agent in agents:
            agent.start()
        try:
            while (elapsed := time.monotonic() - began) < seconds:
                course.samples.append(
                    (memory_bytes(pid, "RssAnon") / 1e6, len(os.listdir(f"/proc/{pid}/fd")))
                )
                if elapsed > (course.edits + 1) * EDIT_EVERY:
                    course.edits += 1
                    edit_policy(traffic, course.edits)
                if elapsed > (course.restarts + 1) * RESTART_EVERY:
                    course.restarts += 1
                    with traffic.steady:
                        traffic.outages += 1
                        running.close()
                        time.sleep(0.5)
                        running.enter_context(server())
                        traffic.outages += 1
                time.sleep(0.5)
        finally:
            traffic.stopping.set()
            for agent in agents:
                agent.join()
    return course


def growth_faults(course: Course) -> Iterator[str]:
    for (name, most), values in zip(MOST_GROWTH.items(), zip(*course.samples, strict=True), strict=True):
        size = len(values) // 4
        quarters = [median(values[index * size :][:size]) for index in range(4)]
        print(f"{name}, by quarter: {', '.join(f'{it:.1f}' for it in quarters)}; at most {max(values):.1f}")
        if quarters[3] - quarters[1] > most:
            yield f"{name} grew by more than {most}"


def differences[T](what: str, expected: Counter[T], found: Counter[T]) -> Iterator[str]:
    print(f"{what}: {found.total():,} of {expected.total():,}")
    if expected != found:
        missing, extra = (list(part.items())[:4] for part in (expected - found, found - expected))
        yield f"{what} disagree with the replies: missing {missing}, extra {extra}"


def agreement_faults(traffic: Traffic, cli: Path) -> Iterator[str]:
    """Stops the sidecar, so that its last records are written."""
    sidecar, calls = traffic.sidecar, traffic.calls
    verdicts = Counter((call.case.decision, call.case.reason) for call in calls)
    print("Decisions:", ", ".join(f"{d} {reason} {n:,}" for (d, reason), n in sorted(verdicts.items())))
    name = "callward_tool_decisions_total"
    counted = Counter(
        {(d, reason): sidecar.counter(name, decision=d, reason=reason) for d, reason in verdicts}
    )
    yield from differences("Counters by reason", verdicts, counted)
    totals = {
        "decisions": len(calls),
        "upstream_errors": sum(call.failed for call in calls),
        "audit_failures": 0,
    }
    for name, expected in totals.items():
        if (found := sidecar.counter(f"callward_{name}_total")) != expected:
            yield f"callward_{name}_total is {found}, and not {expected}"
    sidecar.process.terminate()
    sidecar.process.wait(30)

    yield from differences(
        "Decision records",
        Counter((call.id, call.case.decision, call.case.reason) for call in calls),
        Counter((record["id"], record["decision"], record["reason"]) for record in sidecar.decisions()),
    )
    yield from differences(
        "Outcome records",
        Counter((call.id, not call.failed) for call in calls if call.case.decision != "deny"),
        Counter((record["id"], record.get("status") == 200) for record in sidecar.records("outcome")),
    )
    arrivals = map(json.loads, (sidecar.folder / "arrivals.jsonl").read_text().splitlines())
    yield from differences(
        "Calls in the server's log, with their binding and credential",
        Counter(
            (call.marker, TENANT if call.case.tool == "account" else None, f"Bearer {SECRET}")
            for call in calls
            if call.arrived
        ),
        Counter((seen["marker"], seen["tenant"], seen["key"]) for seen in arrivals),
    )
    records = sidecar.folder / "audit.jsonl"
    verified = subprocess.run([cli, "audit", "verify", records], capture_output=True, text=True, check=False)
    print((verified.stdout + verified.stderr).strip()[-600:])
    if verified.returncode:
        yield "the chain does not verify"
    if SECRET in records.read_text():
        yield "the credential is in the records"


def soak(folder: Path, programs: str, minutes: float) -> list[str]:
    ports = {"http": free_port(), "https": free_port()}
    routes = [Route(protocol, *where) for protocol in ("mcp", "http") for where in ports.items()]
    # Spent well before the end, also on a busy machine.
    exports = int(minutes * 40)
    budget = {"name": "exports", "window": "24h", "tools": ["export"], "calls": exports}
    spec = {"servers": [route.server() for route in routes], "budgets": [budget], "rules": rules(False, 0)}
    store_secret(folder, "api", "token", SECRET)
    trust = ["--upstream-ca", str(issue_certificates(folder).ca)]
    # Copies, so that a build during the run changes nothing.
    cli, _ = (
        Path(shutil.copy(built_program(name, programs), folder)) for name in ("callward", "callward-sidecar")
    )

    def server() -> AbstractContextManager[object]:
        program = Path(__file__).with_name("soak_server.py")
        command = [sys.executable, "-P", *map(str, (program, folder, *ports.values()))]
        return serving(command, folder / "server.log", lambda: all(map(is_listening, ports.values())))

    with running_sidecar(folder, spec, "production", options=trust, profile=str(folder)) as sidecar:
        traffic = Traffic(sidecar, routes, exports)
        course = drive(traffic, server, minutes * 60)
        failed, cpu = sum(call.failed for call in traffic.calls), cpu_seconds(sidecar.process.pid)
        print(
            f"{len(traffic.calls):,} calls in {minutes:g} min, with {course.edits} policy edits and "
            f"{course.restarts} restarts of the server, which {failed} calls met. "
            f"{len(traffic.faults)} wrong replies. The sidecar took {cpu:.1f} s of CPU."
        )
        return [*traffic.faults[:10], *growth_faults(course), *agreement_faults(traffic, cli)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/bench/soak", description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=20, help="how long, at least 0.5 (20)")
    parser.add_argument("--programs", type=Path, help="the folder with the programs (build target/release)")
    arguments = parser.parse_args()
    if arguments.minutes < 0.5:
        parser.error("a run of under half a minute would have no restart")
    folder = Path(tempfile.mkdtemp(prefix="soak-", dir=CACHE))
    programs = str(arguments.programs.resolve()) if arguments.programs else "release"
    if faults := soak(folder, programs, arguments.minutes):
        sys.exit("\n".join([*(f"FAILED: {fault}" for fault in faults), f"The logs are in {folder}"]))
    shutil.rmtree(folder)
    print("Passed.")


if __name__ == "__main__":
    main()
