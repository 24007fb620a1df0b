"""Prometheus' own Kubernetes discovery finds every part, by annotations or by the PodMonitors."""

import pytest

from .harness import monitoring, pods, policies, prometheus
from .harness.product import SYSTEM
from .harness.servers import listening
from .harness.waiting import eventually

OWN_METRICS = {"prometheus.io/scrape": "true", "prometheus.io/port": "8080"}


@pytest.fixture(scope="module")
def namespace(enrolled):
    """Has two agents, of which `exporter` has metrics and annotations of its own."""
    namespace = enrolled("staging")
    policies.protect(namespace, policies.policy("agent"))
    web = listening(
        "web", 8080, pods.program("web_server"), ports=[{"name": "metrics", "containerPort": 8080}]
    )
    exporter = pods.pod("exporter", web, app="agent")
    exporter["metadata"]["annotations"] = OWN_METRICS
    pods.start(namespace, exporter)
    yield namespace
    namespace.delete()


def await_scraped(server, wanted):
    """`wanted` has, for each metric, the pods that it must come from, once each."""

    def sources(metric):
        return sorted(labels["pod"] for labels, _ in server.query(metric))

    eventually(lambda: all(sources(metric) == wanted[metric] for metric in wanted), f"scrapes of {wanted}")


def own_parts():
    def named(name):
        found = SYSTEM.get("pods", f"--selector=app.kubernetes.io/name={name}")["items"]
        assert found, name
        return sorted(pod["metadata"]["name"] for pod in found)

    return {
        "callward_operator_leader": named("callward"),
        "callward_store_records_total": named("callward-store"),
    }


def test_annotations_lead_to_every_part_and_leave_an_agent_its_own(namespace, tmp_path):
    with prometheus.discovering(tmp_path, [prometheus.by_annotations()], namespace, SYSTEM) as server:
        await_scraped(
            server, own_parts() | {"callward_policy_synced": ["agent"], "web_server_up": ["exporter"]}
        )


def test_the_pod_monitors_lead_to_every_part_and_to_nothing_else(namespace, tmp_path):
    jobs = list(map(prometheus.by_pod_monitor, monitoring.pod_monitors()))
    with prometheus.discovering(tmp_path, jobs, namespace, SYSTEM) as server:
        sidecars = [
            "callward_policy_synced",
            'up{container="callward-sidecar"}',
            f'up{{namespace="{namespace.name}"}}',
        ]
        await_scraped(server, own_parts() | {metric: ["agent", "exporter"] for metric in sidecars})
