"""Measures the small MCP call from a pod to a Service, and the pod's start, with and without a sidecar.

The sidecar has the chart's defaults: the redirect, records on standard output, and shipping to the store.
Nothing is pinned, so the client, the server, the store and Kubernetes itself share the machine's cores.
A running test cluster is used and left up. Otherwise one is started, which takes minutes more.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench import peers
from bench.load import SCRIPT, Run, wrk
from bench.table import markdown_table
from bench.workloads import WORKLOADS, policy_spec_at
from cluster.harness import metrics, node, pods, policies, product, trail
from cluster.harness.kubectl import ENVIRONMENT, Namespace, manifest
from cluster.harness.pods import Pod
from cluster.harness.waiting import eventually
from support.locations import CACHE

KIT = Path("/tmp/kit")
WITH_KIT = ["env", f"PATH={KIT}:/usr/bin:/bin", f"LD_LIBRARY_PATH={KIT}"]
PORT = 8080
# The policy selects the second.
APPS = ("bare", "agent")


@dataclass(frozen=True)
class Pace:
    """Flat out, records can outrun the store. That is reported, and a fault only if `must_keep_up`."""

    name: str
    connections: int
    arguments: tuple[str, ...] = ()
    must_keep_up: bool = False


PACES = [
    Pace("One connection, 2 ms between calls", 1, ("pause=2", f"expect={peers.UPSTREAM_REPLY}"), True),
    Pace("One connection", 1),
    Pace("32 connections", 32),
]


def prepare_release(arguments: argparse.Namespace, stack: ExitStack, folder: Path) -> None:
    if arguments.reuse:
        if not (node.is_up() and product.is_installed()):
            sys.exit("FAILED: --reuse needs a running test cluster with the release installed")
        return
    if not node.is_up():
        if not node.KEEP:
            stack.callback(node.control, "down")
        node.control("up")
        node.build_and_load("tests/tools/agent-image", folder / "agent.tar")
    archive = folder / "callward.tar"
    if arguments.programs:
        subprocess.run([Path(__file__).with_name("repack"), arguments.programs, archive], check=True)
        node.control("load", str(archive))
    else:
        node.build_and_load("tests/image", archive)
    (product.reinstall if product.is_installed() else product.install)()


def pack_kit(kit: Path) -> list[str]:
    """Gives the server's command. The agent image has this machine's release, so its programs run there."""
    kit.mkdir()
    programs = [shutil.which(name) or name for name in ("wrk", "nginx")]
    libraries = re.findall(r"=> (\S*luajit\S*)", subprocess.check_output(["ldd", programs[0]], text=True))
    for file in (*programs, *libraries, str(SCRIPT)):
        shutil.copy(file, kit)
    (kit / "body.json").write_bytes(WORKLOADS["small"].body or b"")
    return [str(KIT if part == kit else part) for part in peers.upstream(kit, PORT, False, address="*")]


def hand_kit(pod: Pod, kit: Path) -> None:
    pod.namespace.kubectl("cp", "--container", pod.container, str(kit), f"{pod.name}:{KIT}")


def timed_start(namespace: Namespace, name: str, app: str) -> tuple[Pod, float, float]:
    """Seconds from `kubectl apply` until the agent's command runs, and until the pod is ready."""
    announcing = pods.container(command=["sh", "-c", "date +%s.%N; exec sleep infinity"])
    began = time.time()
    pod = pods.start(namespace, pods.pod(name, announcing, app=app))
    ready = time.time()
    running = float(eventually(lambda: pod.logs(pod.container), "the agent's first line"))
    return pod, running - began, ready - began


def measure_starts(namespace: Namespace, rounds: int) -> list[Pod]:
    """Gives the last pod of each kind."""
    starts = [[timed_start(namespace, f"{app}-{number}", app) for app in APPS] for number in range(rounds)]
    rows = []
    for title, times in (
        ("The agent's command runs", [[running for _, running, _ in pair] for pair in starts]),
        ("The pod is ready", [[ready for _, _, ready in pair] for pair in starts]),
    ):
        bare, injected = map(median, zip(*times, strict=True))
        rows.append((title, f"{bare:.1f}", f"{injected:.1f}", f"{injected - bare:+.1f}"))
    print(markdown_table(("Seconds until", "No sidecar", "With it", "Added"), rows), end="\n\n", flush=True)
    return [pod for pod, _, _ in starts[-1]]


class Tally:
    """What the sidecar and the store have counted."""

    def __init__(self, agent: Pod) -> None:
        self.namespace, self.sidecar, self.store = (
            agent.namespace.name,
            agent.address(),
            trail.store().address(),
        )

    def of_sidecar(self, name: str, **labels: str) -> int:
        return int(metrics.total(self.sidecar, metrics.SIDECAR_PORT, f"callward_{name}", **labels))

    def stored(self) -> int:
        name = "callward_recorded_decisions_total"
        return int(metrics.total(self.store, metrics.OPERATOR_PORT, name, pod_namespace=self.namespace))

    def await_shipping(self) -> None:
        with suppress(TimeoutError):
            eventually(lambda: not self.of_sidecar("audit_backlog_bytes"), "the spool to empty", 10)

    def settled(self) -> tuple[int, int, int]:
        """Allowed calls, those of them in the store, and the records that the sidecar gave up on."""
        self.await_shipping()
        allowed = self.of_sidecar("decisions_total", decision="allow")
        unshipped = self.of_sidecar("audit_unshipped_total")
        with suppress(TimeoutError):
            eventually(lambda: self.stored() >= max(allowed - unshipped, 1), "the store's count", 3)
        return allowed, self.stored(), unshipped


def measure_calls(clients: list[Pod], url: str, rounds: int, seconds: int) -> Iterator[str]:
    """Prints the results and yields what is wrong with them."""
    tally, before = Tally(clients[1]), (0, 0, 0)

    def run(pod: Pod, pace: Pace) -> Run:
        # The store must not be working off the last run's records during this one.
        tally.await_shipping()
        inside = pod.namespace.command("exec", pod.name, "-c", pod.container, "--", *WITH_KIT)
        arguments = (url, "--", f"body={KIT}/body.json", *pace.arguments)
        return wrk([node.CLUSTER, "run", *inside], KIT / SCRIPT.name, pace.connections, seconds, *arguments)

    rows = []
    for pace in PACES:
        try:
            pairs = [(run(clients[0], pace), run(clients[1], pace)) for _ in range(rounds)]
        except subprocess.SubprocessError as error:
            yield f"{pace.name}: {error}"
            continue
        after = tally.settled()
        allowed, stored, unshipped = (now - then for now, then in zip(after, before, strict=True))
        before, answered = after, sum(ours.calls for _, ours in pairs)
        for one in (one for pair in pairs for one in pair):
            if one.refused or one.broken or one.wrong or not one.calls:
                yield f"{pace.name}: failed replies in {one}"
        if not answered <= allowed <= answered + rounds * pace.connections:
            yield f"{pace.name}: {answered} calls were answered, and {allowed} counted"
        if not allowed - (0 if pace.must_keep_up else unshipped) <= stored <= allowed:
            yield f"{pace.name}: {stored} of {allowed} decisions were stored, {unshipped} records given up"
        added = [
            median(getattr(ours, at) - getattr(bare, at) for bare, ours in pairs) for at in ("p50", "p99")
        ]
        rates = [f"{median(one.rate for one in side):,.0f}" for side in zip(*pairs, strict=True)]
        rows.append((pace.name, *rates, "{:,.0f} / {:,.0f}".format(*added), f"{stored:,} of {allowed:,}"))
    header = ("Load", "Calls/s, no sidecar", "With it", "Added p50 / p99 µs", "Decisions in the store")
    print(markdown_table(header, rows))
    if restarts := clients[1].restarts():
        yield f"the pod's containers restarted {restarts} times"


def measure(arguments: argparse.Namespace, stack: ExitStack) -> list[str]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-", dir=CACHE)))
    prepare_release(arguments, stack, folder)
    namespace = Namespace.make("bench", {ENVIRONMENT: "production"})
    stack.callback(namespace.delete)
    host = f"tools.{namespace.name}.svc:{PORT}"
    namespace.apply(
        manifest("Service", "tools", spec={"selector": {"app": "tools"}, "ports": [{"port": PORT}]})
    )
    server = pods.create(namespace, pods.pod("tools"))
    spec = policy_spec_at(True, f"http://{host}")
    policies.enact(namespace, policies.policy("agent", servers=spec["servers"]))
    server.wait()

    clients = measure_starts(namespace, arguments.rounds)
    command = pack_kit(folder / "kit")
    for pod in (server, *clients):
        hand_kit(pod, folder / "kit")
    server.run("sh", "-c", '"$@" >/tmp/nginx.log 2>&1 &', "sh", *WITH_KIT, *command)
    url = f"http://{host}/mcp"
    eventually(lambda: clients[0].attempt("curl", "-fsm", "2", url).returncode == 0, "the server", 30)
    return list(measure_calls(clients, url, arguments.rounds, arguments.seconds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="tests/bench/pod", description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--programs", type=Path, help="install the programs in this folder (build them)")
    source.add_argument("--reuse", action="store_true", help="measure the release that is installed")
    parser.add_argument("--seconds", type=int, default=2, help="length of each measurement (2)")
    parser.add_argument("--rounds", type=int, default=3, help="how often each is repeated (3)")
    with ExitStack() as cleanup:
        found = measure(parser.parse_args(), cleanup)
    sys.exit("\n".join(f"FAILED: {fault}" for fault in found) or None)
