"""Measures one operator replica with simulated sidecars: memory, policy latency, admission and reconnection.

The sidecars speak the real feed protocol with real tokens, but do not compile what they are sent.
Start it with tests/bench/operator.
"""

import argparse
import asyncio
import gc
import math
import re
import resource
import secrets
import ssl
import sys
import time
from functools import partial

import aiohttp

from bench import api_server, population
from bench.api_server import ApiServer
from bench.population import Population
from bench.simulated_sidecar import Change, Feed, SimulatedSidecar
from bench.table import markdown_table
from cluster.harness import metrics, node, product, replicas

type Row = tuple[str, str, str]

PATIENCE = 300
WEBHOOK_TIME = re.compile(
    r"^apiserver_admission_webhook_admission_duration_seconds_sum"
    r'\{name="(?:inject|pods)\.callward\.dev".* (\S+)$',
    re.MULTILINE,
)


def progress(text: str) -> None:
    print(f"{time.strftime('%T')} {text}", file=sys.stderr)


def spread(seconds: list[float]) -> str:
    def percentile(share: float) -> str:
        return f"{1000 * sorted(seconds)[math.ceil(share * len(seconds)) - 1]:.1f} ms"

    return f"median {percentile(0.5)}, p99 {percentile(0.99)}"


async def edit(api: ApiServer, feed: Feed, path: str, sidecars: int) -> tuple[list[float], list[float]]:
    """Each sidecar's time to acknowledge an edit: from the API server's answer, and from the request."""
    marker = f"edit-{secrets.token_hex(8)}"
    feed.change = Change(marker.encode(), sidecars)
    rule = {"name": marker, "match": {"methods": ["PATCH"]}, "decision": "deny"}
    sent = time.perf_counter()
    await api.text("PATCH", path, {"spec": {"rules": [rule]}})
    accepted = time.perf_counter()
    await asyncio.wait_for(feed.change.done, PATIENCE)
    # The watch can be quicker than the answer.
    return [max(0, at - accepted) for at in feed.change.times], [at - sent for at in feed.change.times]


async def propagation(
    api: ApiServer, feed: Feed, path: str, sidecars: int, edits: int, pause: float, goal: str
) -> list[Row]:
    since_accepted, since_sent, busy = [], [], 0.0
    for _ in range(edits):
        await asyncio.sleep(pause)
        before = time.process_time()
        accepted, sent = await edit(api, feed, path, sidecars)
        busy += time.process_time() - before
        since_accepted += accepted
        since_sent += sent
    pods = "one pod" if sidecars == 1 else f"all {sidecars:,} pods"
    return [
        (f"Policy accepted to acknowledged, {pods}", spread(since_accepted), goal),
        ("... counted from sending the edit", spread(since_sent), ""),
        ("... processor time of the simulator, per edit", f"{1000 * busy / edits:.1f} ms", ""),
    ]


async def admission(fleet: Population, app: str, samples: int) -> str:
    """The API server's buckets skip from 5 to 25 ms, so its total is read after every pod."""

    async def total() -> float:
        return sum(map(float, WEBHOOK_TIME.findall(await fleet.api.text("GET", "/metrics"))))

    path, times = f"/api/v1/namespaces/{fleet.namespace_of(0)}/pods?dryRun=All", []
    # The first pod opens the API server's connections.
    await fleet.api.text("POST", path, population.pod("candidate", app))
    before = await total()
    for _ in range(samples):
        await asyncio.sleep(0.05)
        await fleet.api.text("POST", path, population.pod("candidate", app))
        after = await total()
        times.append(after - before)
        before = after
    return spread(times)


async def connect(sidecars: list[SimulatedSidecar]) -> None:
    for sidecar in sidecars:
        sidecar.connect()
        # Lets the handshakes that have begun go on, before the operator tires of waiting for them.
        await asyncio.sleep(0)


async def reconnection(feed: Feed, sidecars: list[SimulatedSidecar]) -> list[Row]:
    async with aiohttp.ClientSession(f"http://{feed.address}:{metrics.OPERATOR_PORT}") as session:

        async def reviews() -> tuple[float, float, float]:
            """The time, all reviews so far, and the accepted ones."""
            async with session.get("/metrics") as reply:
                count = partial(metrics.sum_in, await reply.text(), "callward_token_reviews_total")
            return time.perf_counter(), count(), count(result="accepted")

        feed.change = Change(b"no bundle holds this", 1)
        started, total, accepted = await reviews()
        now, peak, all_back = started, 0.0, accepted + len(sidecars)
        for sidecar in sidecars:
            sidecar.close()
        async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as tasks:
            tasks.create_task(connect(sidecars))
            while accepted < all_back:
                await asyncio.wait([feed.change.done], timeout=1)
                if feed.change.done.done():
                    feed.change.done.result()
                then, before = now, total
                now, total, accepted = await reviews()
                peak = max(peak, (total - before) / (now - then))
    return [
        ("Peak TokenReviews when all reconnect at once", f"{peak:.0f} a second", "no flood"),
        ("... until all are back", f"{now - started:.0f} s", ""),
        ("Requests that had to be repeated, in the whole run", str(feed.retries), ""),
    ]


def memory(replica: replicas.Replica) -> str:
    status = dict(line.split(":", 1) for line in replica.pod.run("cat", "/proc/1/status").splitlines())
    now, peak = (int(status[field].split()[0]) * 1024 / 1e6 for field in ("VmRSS", "VmHWM"))
    return f"{now:.0f} MB, at most {peak:.0f} MB"


async def measure(fleet: Population, options: argparse.Namespace) -> list[Row]:
    progress("creating policies, pods and tokens")
    tokens = await fleet.create(options.sidecars)
    # So that its peak memory includes reading all of them at once.
    product.SYSTEM.kubectl("rollout", "restart", product.OPERATOR)
    product.await_operator()
    replica = replicas.leader()

    progress("connecting")
    tls = ssl.create_default_context(cadata=replicas.secret()["ca.crt"])
    # OpenSSL's default also makes a post-quantum key, which the operator does not use.
    tls.set_ecdh_curve("X25519")
    feed = Feed(replica.address, tls, Change(b"policies", len(tokens)))
    sidecars = [SimulatedSidecar(feed, token) for token in tokens]
    await connect(sidecars)
    await asyncio.wait_for(feed.change.done, PATIENCE)
    gc.freeze()
    # A pause lets the operator finish writing the statuses that the last step changed.
    pause = 1 + options.policies / 100
    await asyncio.sleep(pause)

    progress("editing policies")
    rows = await propagation(fleet.api, feed, fleet.first_policy, 1, options.samples, 0.15, "median 15 ms")
    rows += await propagation(fleet.api, feed, fleet.guardrail, len(tokens), options.rounds, pause, "p99 1 s")
    await asyncio.sleep(pause)
    progress("admitting pods")
    for app, kind in (("agent-0", "a pod that gets a sidecar"), ("other", "one that needs none")):
        rows.append((f"Both webhooks, for {kind}", await admission(fleet, app, options.samples), "p99 10 ms"))
    progress("reconnecting")
    rows += await reconnection(feed, sidecars)
    # This shows that every sidecar is being fed again.
    await edit(fleet.api, feed, fleet.guardrail, len(tokens))
    rows.insert(0, ("Operator's resident memory", memory(replica), "200 MB"))
    for sidecar in sidecars:
        sidecar.close()
    return rows


async def run(options: argparse.Namespace) -> None:
    async with api_server.connected() as api:
        fleet = Population(api, options.policies)
        try:
            rows = await measure(fleet, options)
            print(f"One replica, {options.sidecars:,} sidecars, {options.policies:,} policies\n")
            print(markdown_table(("Measure", "Result", "Goal"), rows), flush=True)
        finally:
            if node.KEEP:
                fleet.delete()


def main() -> None:
    parser = argparse.ArgumentParser("tests/bench/operator", description=__doc__)
    parser.add_argument("--sidecars", type=int, default=5000)
    parser.add_argument("--policies", type=int, default=1000, help="at least 2")
    parser.add_argument("--samples", type=int, default=200, help="edits for one pod, and pods admitted")
    parser.add_argument("--rounds", type=int, default=5, help="edits for all pods")
    options = parser.parse_args()
    if options.policies < 2 or min(options.sidecars, options.samples, options.rounds) < 1:
        parser.error("--policies must be at least 2, and the others at least 1")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    product.install("replicas=1")
    try:
        asyncio.run(run(options))
    finally:
        if node.KEEP:
            product.install()


if __name__ == "__main__":
    main()
