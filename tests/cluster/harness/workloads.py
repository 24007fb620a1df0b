"""Workloads of one pod, whose label `app` defaults to their name."""

from .kubectl import Manifest, Namespace, manifest
from .pods import SIDECAR, Pod, pod
from .waiting import eventually

# A pod with this goes through admission and is counted, but costs the node nothing.
NEVER_SCHEDULED = {"schedulerName": "none"}


def workload(kind: str, name: str, template: Manifest | None = None, **spec: object) -> Manifest:
    template = template or pod(name)
    labels = {**template["metadata"]["labels"], "workload": name}
    spec["template"] = {"metadata": {"labels": labels}, "spec": template["spec"]}
    if kind == "Job":
        return manifest(kind, name, "batch/v1", spec=spec)
    return manifest(kind, name, "apps/v1", spec={"selector": {"matchLabels": {"workload": name}}, **spec})


def pods_of(namespace: Namespace, name: str) -> list[Manifest]:
    found = namespace.get("pods", f"--selector=workload={name}")["items"]
    return [one for one in found if "deletionTimestamp" not in one["metadata"]]


def has_sidecar(stored: Manifest) -> bool:
    return any(one["name"] == SIDECAR for one in stored["spec"].get("initContainers", []))


def settled(namespace: Namespace, name: str, *, sidecar: bool) -> Pod:
    """Waits until the workload has one pod, ready, with or without a sidecar."""

    def only() -> Manifest | None:
        found = pods_of(namespace, name)
        return found[0] if [has_sidecar(one) for one in found] == [sidecar] else None

    stored = eventually(only, f"one pod of {name} with sidecar={sidecar}")
    return Pod(namespace, stored["metadata"]["name"]).wait()


def await_events(namespace: Namespace, name: str, reason: str) -> list[str]:
    selector = f"--field-selector=involvedObject.name={name},reason={reason}"
    found = eventually(lambda: namespace.get("events", selector)["items"], f"the event {reason} of {name}")
    return [event["message"] for event in found]
