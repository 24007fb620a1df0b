"""Tests that change the Helm release. Each puts it back afterwards."""

import pytest

from .harness import pods, product
from .harness.product import OPERATOR, SYSTEM
from .harness.servers import arrivals
from .harness.waiting import eventually


@pytest.fixture
def operator_down(production):
    replicas = SYSTEM.get(OPERATOR)["spec"]["replicas"]
    SYSTEM.kubectl("scale", OPERATOR, "--replicas=0")
    eventually(lambda: not SYSTEM.get("pods")["items"], "the operator to stop")
    yield
    # This would hang if the webhooks blocked the operator's own pods.
    SYSTEM.kubectl("scale", OPERATOR, f"--replicas={replicas}")
    product.await_operator()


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
