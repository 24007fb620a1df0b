"""Tests that change the Helm release. Each puts it back afterwards."""

import pytest

from .harness import pods, product, replicas
from .harness.servers import arrivals


@pytest.fixture
def operator_down(production):
    with replicas.all_stopped():
        yield


@pytest.fixture
def other_uid(callward):
    uid = 24100
    product.install(f"sidecar.uid={uid}")
    yield uid
    product.install()


def test_the_webhooks_fail_closed_in_enrolled_namespaces_only(production, unenrolled, servers, operator_down):
    wanted = pods.pod("candidate", app="agent")
    assert "failed calling webhook" in production.namespace.refusal(wanted)
    assert "initContainers" not in unenrolled.admitted(wanted)["spec"]

    url = f"{servers.rest}/records/1"
    assert [production.curl(method, url).decision for method in ("GET", "DELETE")] == [
        "allow",
        "deny",
    ]


def test_the_sidecars_uid_can_be_changed(production, servers, marker, other_uid):
    def running_as(uid):
        container = pods.container(securityContext={"runAsUser": uid})
        return pods.pod(f"uid-{uid}", container, app="agent")

    namespace = production.namespace
    assert "securityContext.runAsUser" in namespace.refusal(running_as(other_uid))
    agent = pods.start(namespace, running_as(pods.SIDECAR_UID))
    assert agent.curl("DELETE", f"{servers.rest}/records/{marker}").decision == "deny"
    assert arrivals(servers.tools, marker) == []
