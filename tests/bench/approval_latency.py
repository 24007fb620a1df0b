"""How soon an approved call runs. The node is this machine, so pods read the same clock."""

import json
import random
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles

import httpx

from bench.table import markdown_table
from cluster.harness import node, policies, product
from cluster.harness.approvals import answer_patch, start_receiver
from cluster.harness.kubectl import ENVIRONMENT, Namespace
from cluster.harness.servers import arrivals
from cluster.harness.waiting import eventually

GOAL_MS = 50


def prepare_cluster(stack: ExitStack, folder: Path, *, build: bool) -> None:
    if not node.is_up():
        if not node.KEEP:
            stack.callback(node.control, "down")
        node.control("up")
        node.build_and_load("tests/tools/agent-image", folder / "agent.tar")
    is_installed = product.is_installed()
    if build or not is_installed:
        node.build_and_load("tests/image", folder / "callward.tar")
        (product.reinstall if is_installed else product.install)()


def connect_to_api(stack: ExitStack, folder: Path) -> httpx.Client:
    """One lasting connection, because starting kubectl takes longer than what is measured."""
    path = folder / "api.sock"
    stack.enter_context(node.background("kubectl", "proxy", f"--unix-socket={path}"))
    eventually(path.exists, "kubectl proxy")
    transport = httpx.HTTPTransport(uds=str(path))
    return stack.enter_context(httpx.Client(transport=transport, base_url="http://localhost", timeout=30))


def approve_next(api: httpx.Client, namespace: Namespace) -> tuple[float, float]:
    """When the answer was sent, and when the API server said that it had accepted it."""
    url = f"/apis/callward.dev/v1alpha1/namespaces/{namespace.name}/toolapprovals"
    pending = eventually(
        lambda: [it for it in api.get(url).json()["items"] if "votes" not in it["spec"]], "a held call"
    )
    # A person answers at no particular moment of the operator's rounds.
    time.sleep(random.uniform(0.3, 0.8))
    sent = time.time()
    api.patch(
        f"{url}/{pending[0]['metadata']['name']}",
        content=json.dumps(answer_patch("approve")),
        headers={"Content-Type": "application/merge-patch+json"},
    ).raise_for_status()
    return sent, time.time()


def measure(calls: int, *, build: bool) -> list[str]:
    """Prints the results and returns what is wrong with them."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        prepare_cluster(stack, folder, build=build)
        namespace = Namespace.make("bench", {ENVIRONMENT: "production"})
        stack.callback(namespace.delete)
        receiver = start_receiver(namespace)
        url = f"http://{receiver.address()}:8080"
        policy = policies.policy("agent", servers=[policies.rest_server("rest", url)], approval={})
        agent, api = policies.protect(namespace, policy), connect_to_api(stack, folder)
        with agent.background("curl", "-s", "-X", "PUT", f"{url}/records/[1-{calls}]") as in_turn:
            answers = [approve_next(api, namespace) for _ in range(calls)]
            in_turn.wait(30)
        arrived = [arrival["time"] for arrival in arrivals(receiver, "/records/")]

    from_sent, from_accepted = (
        [1000 * (end - start) for start, end in zip(starts, arrived, strict=True)]
        for starts in zip(*answers, strict=True)
    )
    rows = (
        (start, f"{median(times):.1f}", f"{quantiles(times, n=100, method='inclusive')[98]:.1f}")
        for start, times in (("The API server accepts it", from_accepted), ("The answer is sent", from_sent))
    )
    print(markdown_table((f"Until the call reaches its server, {calls} calls", "Median ms", "p99 ms"), rows))
    return [f"the median is above {GOAL_MS} ms"] if median(from_accepted) > GOAL_MS else []
