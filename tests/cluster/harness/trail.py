"""The audit store, read with the command line."""

import json

from . import node
from .approvals import cli
from .kubectl import Manifest, Namespace
from .pods import Pod
from .product import SYSTEM
from .waiting import eventually


def audit(namespace: Namespace, *arguments: str, stdin: str = "") -> node.Result:
    return node.attempt(cli(), "audit", *arguments, "--namespace", namespace.name, stdin=stdin)


def query(namespace: Namespace, *filters: str) -> list[Manifest]:
    """Nothing while the store does not answer."""
    found = audit(namespace, "query", "--output=json", *filters)
    return [json.loads(line) for line in found.stdout.splitlines()]


def store() -> Pod:
    def running() -> list[Manifest]:
        found = SYSTEM.get("pods", "--selector=app.kubernetes.io/name=callward-store")["items"]
        return [
            pod for pod in found if "podIP" in pod["status"] and "deletionTimestamp" not in pod["metadata"]
        ]

    return Pod(SYSTEM, eventually(running, "the store's pod")[0]["metadata"]["name"], "store")
