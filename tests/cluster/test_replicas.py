"""Two replicas, both serving, of which one writes."""

import json

import pytest

from .harness import pods, policies, product, replicas
from .harness.kubectl import manifest
from .harness.product import SYSTEM
from .harness.replicas import bearer, token_of
from .harness.waiting import eventually
from .harness.workloads import NEVER_SCHEDULED


@pytest.fixture(scope="module")
def namespace(enrolled):
    return enrolled("staging")


def test_both_are_behind_the_service_and_answer_webhooks(production):
    both = replicas.running()

    def ready():
        slices = SYSTEM.get("endpointslices", "--selector=kubernetes.io/service-name=callward")["items"]
        return {to["addresses"][0] for one in slices for to in one["endpoints"] if to["conditions"]["ready"]}

    eventually(lambda: ready() == {replica.address for replica in both}, "both to be endpoints")

    request = {"uid": "1", "namespace": production.namespace.name, "object": pods.pod("agent")}
    review = json.dumps({"request": request})
    first, second = (replica.call("/admit/inject", "--json", review).json()["response"] for replica in both)
    assert first["patch"] == second["patch"]


def test_the_one_that_holds_the_lease_leads(callward):
    def holder():
        return SYSTEM.get("lease/callward")["spec"].get("holderIdentity")

    eventually(lambda: replicas.leader().pod.name == holder(), "the holder to lead")


@pytest.mark.parametrize("role", ["leader", "follower"])
def test_an_acknowledgement_counts_whichever_replica_gets_it(namespace, role):
    leader = replicas.leader()
    (replica,) = (one for one in replicas.running() if (one == leader) == (role == "leader"))
    policies.enact(namespace, policies.policy(role))
    token = bearer(token_of(pods.create(namespace, pods.pod(role, **NEVER_SCHEDULED))))

    def is_acknowledged():
        # The replica may not have seen the pod or the edit yet.
        if tag := replica.call("/v1/bundle", *token).decision:
            replica.call("/v1/bundle", *token, "-H", f"Callward-Enforcing: {tag}")
        return namespace.get("toolpolicy", role)["status"]["upToDatePods"] == 1

    for posture in ("strict", "permissive", "strict"):
        namespace.apply(policies.policy(role, posture=posture))
        policies.await_status(namespace, role, protectedPods=1, upToDatePods=0)
        eventually(is_acknowledged, "the acknowledgement to count")


def test_only_one_can_be_evicted_at_a_time_and_the_other_takes_over(namespace):
    def evict(replica):
        path = f"/api/v1/namespaces/{SYSTEM.name}/pods/{replica.pod.name}/eviction"
        eviction = json.dumps(manifest("Eviction", replica.pod.name, "policy/v1"))
        return SYSTEM.attempt("create", f"--raw={path}", "--filename=-", stdin=eviction)

    leader = replicas.leader()
    (follower,) = (one for one in replicas.running() if one != leader)
    SYSTEM.kubectl("wait", "pdb/callward", "--for=jsonpath={.status.disruptionsAllowed}=1", "--timeout=3m")
    # As in a drain, which also keeps the replacement from becoming ready between the two evictions.
    node = leader.pod.get()["spec"]["nodeName"]
    SYSTEM.kubectl("cordon", node)
    try:
        assert evict(leader).returncode == 0
        assert "disruption budget" in evict(follower).stderr
        policies.enact(namespace, policies.policy("afterwards"))
        eventually(lambda: replicas.leader() == follower, "the follower to lead")
    finally:
        SYSTEM.kubectl("uncordon", node)
        product.await_operator()
