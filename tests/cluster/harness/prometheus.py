"""A Prometheus on the node's network, and the ways in which it can find pods."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import node
from .kubectl import Manifest, Namespace
from .waiting import eventually

ADDRESS = "127.0.0.1:19090"
# Debian builds it without Kubernetes discovery. conda-forge's, which is first on the path, has that.
DEBIAN = "/usr/bin/prometheus"
POD = "__meta_kubernetes_pod_"
IDENTITY = [
    {"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"},
    {"source_labels": [f"{POD}name"], "target_label": "pod"},
]

type Sample = tuple[dict[str, str], float]


class Prometheus:
    def query(self, expression: str, at: float | None = None) -> list[Sample]:
        fields = [f"query={expression}", *([f"time={at:.3f}"] if at else [])]
        options = (part for field in fields for part in ("--data-urlencode", field))
        reply = node.run("curl", "-sS", "--fail-with-body", *options, f"{ADDRESS}/api/v1/query")
        return [(one["metric"], float(one["value"][1])) for one in json.loads(reply)["data"]["result"]]

    def by_namespace(self, expression: str) -> dict[str, float]:
        summed = self.query(f"sum by (namespace) ({expression})")
        return {labels["namespace"]: value for labels, value in summed}


def _keep(label: str, *values: str) -> Manifest:
    return {"source_labels": [label], "regex": "|".join(values), "action": "keep"}


def _meta(kind: str, key: str) -> str:
    return f"{POD}{kind}_{re.sub(r'\W', '_', key)}"


def by_annotations() -> Manifest:
    """A scrape job that follows the `prometheus.io` convention."""
    address = {
        "source_labels": [f"{POD}ip", _meta("annotation", "prometheus.io/port")],
        "separator": ":",
        "target_label": "__address__",
    }
    scraped = _keep(_meta("annotation", "prometheus.io/scrape"), "true")
    return {"job_name": "annotated", "relabel_configs": [scraped, address, *IDENTITY]}


def by_pod_monitor(monitor: Manifest) -> Manifest:
    """The scrape job that the Prometheus Operator makes of it, as far as the chart uses its fields."""
    spec, metadata = monitor["spec"], monitor["metadata"]
    (endpoint,) = spec["podMetricsEndpoints"]
    assert endpoint.keys() == {"port"}
    assert spec["selector"].keys() <= {"matchExpressions"}
    steps = [
        {"source_labels": [f"{POD}phase"], "regex": "Failed|Succeeded", "action": "drop"},
        _keep(f"{POD}container_port_name", endpoint["port"]),
        {"source_labels": [f"{POD}container_name"], "target_label": "container"},
        *IDENTITY,
    ]
    if spec.get("namespaceSelector") != {"any": True}:
        steps.append(_keep("__meta_kubernetes_namespace", metadata["namespace"]))
    for requirement in spec["selector"].get("matchExpressions", []):
        assert requirement["operator"] == "In"
        steps.append(_keep(_meta("label", requirement["key"]), *requirement["values"]))
    if "jobLabel" in spec:
        steps.append({"source_labels": [_meta("label", spec["jobLabel"])], "target_label": "job"})
    return {"job_name": f"{metadata['namespace']}/{metadata['name']}", "relabel_configs": steps}


def _targets(pod: Manifest) -> Iterator[Manifest]:
    """What Kubernetes discovery would say of a pod: one target for each port of each container."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod["status"]
    shared = {
        "__meta_kubernetes_namespace": metadata["namespace"],
        f"{POD}name": metadata["name"],
        f"{POD}phase": status["phase"],
        **{_meta("label", key): value for key, value in metadata.get("labels", {}).items()},
    }
    for container in spec.get("initContainers", []) + spec["containers"]:
        for port in container.get("ports", []):
            own = {f"{POD}container_name": container["name"], f"{POD}container_port_name": port["name"]}
            yield {"targets": [f"{status['podIP']}:{port['containerPort']}"], "labels": shared | own}


@contextmanager
def _running(program: str, folder: Path, jobs: list[Manifest]) -> Iterator[Prometheus]:
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}))
    with node.background(
        program,
        f"--config.file={config}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={ADDRESS}",
        "--log.level=warn",
    ):
        eventually(lambda: node.attempt("curl", "-sf", f"{ADDRESS}/-/ready").returncode == 0, "Prometheus")
        yield Prometheus()


@contextmanager
def discovering(folder: Path, jobs: list[Manifest], *namespaces: Namespace) -> Iterator[Prometheus]:
    """Runs one that asks the API server for the pods of these namespaces."""
    discovery = {
        "role": "pod",
        "kubeconfig_file": node.run("printenv", "KUBECONFIG").strip(),
        "namespaces": {"names": [namespace.name for namespace in namespaces]},
    }
    with _running("prometheus", folder, [job | {"kubernetes_sd_configs": [discovery]} for job in jobs]) as it:
        yield it


@contextmanager
def listing(folder: Path, jobs: list[Manifest], *namespaces: Namespace) -> Iterator[Prometheus]:
    """Runs Debian's with a file of the pods that these namespaces have now. It sees no later one."""
    pods = [pod for namespace in namespaces for pod in namespace.get("pods")["items"]]
    running = (pod for pod in pods if "podIP" in pod["status"] and "deletionTimestamp" not in pod["metadata"])
    file = folder / "targets.json"
    file.write_text(json.dumps([target for pod in running for target in _targets(pod)]))
    with _running(
        DEBIAN, folder, [job | {"file_sd_configs": [{"files": [str(file)]}]} for job in jobs]
    ) as it:
        yield it
