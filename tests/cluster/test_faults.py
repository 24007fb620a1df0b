"""Faults under steady traffic. test_certificates.py has the one where the authority is replaced."""

import pytest

from .harness import node, pods, policies, product, replicas, traffic, workloads
from .harness.pods import SIDECAR, Pod
from .harness.product import SYSTEM
from .harness.waiting import eventually

# At ten calls a second, longer than the leader's lease.
CALLS_DURING_OUTAGE = 170


@pytest.fixture(scope="module")
def agent(enrolled, servers):
    return policies.protect(enrolled("production"), policies.standard(servers))


def test_the_leader_is_killed(agent, servers):
    with traffic.steady(agent, servers):
        leader = replicas.leader()
        replicas.kill(leader.pod, await_restart=False)
        # Restarted in the same pod it would keep its lease, and no other would have to take over.
        SYSTEM.kubectl("delete", "pod", leader.pod.name, "--force")
        product.await_operator()
        policies.await_edit(agent, servers)
    assert replicas.leader().pod != leader.pod


def test_all_replicas_are_killed(agent, servers):
    with traffic.steady(agent, servers):
        replicas.kill(*(replica.pod for replica in replicas.running()))
        product.await_operator()
        policies.await_edit(agent, servers)


def test_the_api_server_is_unreachable(agent, servers):
    restarts = {replica: replica.pod.restarts() for replica in replicas.running()}
    with traffic.steady(agent, servers) as calls:
        with node.api_server_paused():
            calls.await_calls(CALLS_DURING_OUTAGE)
        policies.await_edit(agent, servers)
    assert {replica: replica.pod.restarts() for replica in replicas.running()} == restarts


def test_the_sidecar_is_killed_while_the_operator_is_down(agent, unenrolled, servers):
    namespace = agent.namespace
    with traffic.steady(agent, servers, sidecar_restarts=True) as calls:
        with replicas.all_stopped():
            namespace.apply(workloads.workload("Deployment", "waiting", pods.pod("agent")))
            replicas.kill(Pod(namespace, agent.name, SIDECAR))
            calls.await_calls()

            failures = eventually(
                lambda: namespace.get("events", "--field-selector=reason=FailedCreate")["items"],
                "the pod to be refused",
            )
            assert "failed calling webhook" in failures[0]["message"]
            assert workloads.pods_of(namespace, "waiting") == []
            bystander = pods.start(unenrolled, pods.pod("bystander"))
            assert not workloads.has_sidecar(bystander.get())
        waited = workloads.settled(namespace, "waiting", sidecar=True)
        assert waited.curl("DELETE", f"{servers.rest}/records/1").decision == "deny"
        namespace.kubectl("delete", "deployment/waiting")
        eventually(lambda: not workloads.pods_of(namespace, "waiting"), "its pod to go")
        policies.await_edit(agent, servers)
