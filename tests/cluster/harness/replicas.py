"""The operator's replicas: finding them, calling one directly, and taking them away."""

import base64
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from . import metrics, node, product
from .kubectl import Manifest
from .pods import Pod, Reply
from .product import OPERATOR, SYSTEM
from .waiting import eventually

HOST = f"callward.{SYSTEM.name}.svc"
AUDIENCE = "callward.dev"


@dataclass(frozen=True)
class Replica:
    pod: Pod
    address: str

    def metric(self, name: str, **labels: str) -> float:
        return metrics.total(self.address, metrics.OPERATOR_PORT, name, **labels)

    def call(self, path: str, *options: str, trust: str = "") -> Reply:
        """The status is 0 if the certificate is not trusted. A bundle's tag is given as `decision`."""
        result = node.attempt(
            *("curl", "-sm", "60", "--cacert", "/dev/stdin", "-w", "\n%{http_code} %header{etag}"),
            *("--connect-to", f"::{self.address}:8443", *options, f"https://{HOST}{path}"),
            stdin=trust or secret()["ca.crt"],
        )
        body, _, last = result.stdout.rpartition("\n")
        status, _, tag = last.partition(" ")
        return Reply(int(status), tag, body)


def running() -> list[Replica]:
    return [
        Replica(Pod(SYSTEM, pod["metadata"]["name"], "operator"), pod["status"]["podIP"])
        for pod in product.operator_pods()
        if "podIP" in pod["status"] and "deletionTimestamp" not in pod["metadata"]
    ]


def leader() -> Replica:
    def only_leader() -> Replica | None:
        leading = [replica for replica in running() if replica.metric("callward_operator_leader")]
        return leading[0] if len(leading) == 1 else None

    return eventually(only_leader, "one leader")


def secret() -> dict[str, str]:
    entries = SYSTEM.get("secret", "callward")["data"]
    return {name: base64.b64decode(value).decode() for name, value in entries.items()}


def token_of(pod: Pod, audience: str = AUDIENCE, account: str = "default") -> str:
    binding = ("--bound-object-kind=Pod", f"--bound-object-name={pod.name}")
    return pod.namespace.kubectl("create", "token", account, f"--audience={audience}", *binding).strip()


def bearer(token: str) -> tuple[str, str]:
    return "-H", f"Authorization: Bearer {token}"


def _state(container: Pod) -> Manifest:
    status = container.get()["status"]
    states = status.get("initContainerStatuses", []) + status["containerStatuses"]
    found: Manifest = next(one for one in states if one["name"] == container.container)
    return found


def kill(*containers: Pod, await_restart: bool = True) -> None:
    """Ends the containers without warning."""
    before = {container: _state(container)["containerID"] for container in containers}
    for container_id in before.values():
        node.control("kill", container_id.removeprefix("containerd://"))

    def is_back(container: Pod) -> bool:
        now = _state(container)
        return bool(now["containerID"] != before[container] and now["ready"])

    if await_restart:
        eventually(lambda: all(map(is_back, containers)), "the containers to run again")


@contextmanager
def all_stopped() -> Iterator[None]:
    count = SYSTEM.get(OPERATOR)["spec"]["replicas"]
    SYSTEM.kubectl("scale", OPERATOR, "--replicas=0")
    try:
        eventually(lambda: not product.operator_pods(), "the operator to stop")
        yield
    finally:
        # This would hang if the webhooks blocked the operator's own pods.
        SYSTEM.kubectl("scale", OPERATOR, f"--replicas={count}")
        product.await_operator()
