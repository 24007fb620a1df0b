"""A Prometheus on the node's network that finds pods by their annotations."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import node
from .kubectl import Namespace

ADDRESS = "127.0.0.1:19090"
ANNOTATION = "__meta_kubernetes_pod_annotation_prometheus_io_"


class Prometheus:
    def by_namespace(self, expression: str) -> dict[str, float]:
        """The expression's sum for each namespace. Empty while Prometheus is starting."""
        query = f"query=sum by (namespace) ({expression})"
        reply = node.attempt("curl", "-sf", "--data-urlencode", query, f"{ADDRESS}/api/v1/query")
        series = json.loads(reply.stdout)["data"]["result"] if reply.returncode == 0 else []
        return {one["metric"]["namespace"]: float(one["value"][1]) for one in series}


@contextmanager
def scraping(folder: Path, *namespaces: Namespace) -> Iterator[Prometheus]:
    discovery = {
        "role": "pod",
        "kubeconfig_file": node.run("printenv", "KUBECONFIG").strip(),
        "namespaces": {"names": [namespace.name for namespace in namespaces]},
    }
    relabelling = [
        {"source_labels": [f"{ANNOTATION}scrape"], "regex": "true", "action": "keep"},
        {
            "source_labels": ["__meta_kubernetes_pod_ip", f"{ANNOTATION}port"],
            "separator": ":",
            "target_label": "__address__",
        },
        {"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"},
    ]
    job = {"job_name": "pods", "kubernetes_sd_configs": [discovery], "relabel_configs": relabelling}
    config = folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    with node.background(
        "prometheus",
        f"--config.file={config}",
        f"--storage.tsdb.path={folder / 'data'}",
        f"--web.listen-address={ADDRESS}",
        "--log.level=warn",
    ):
        yield Prometheus()
