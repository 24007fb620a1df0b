"""A policy reaches workloads that were there before it, or says why it cannot."""

from contextlib import contextmanager

import pytest

from .harness import pods, policies, product, replicas, status, workloads
from .harness.pods import pod
from .harness.product import OPERATOR, SYSTEM
from .harness.servers import arrivals, listening
from .harness.waiting import eventually
from .harness.workloads import NEVER_SCHEDULED, await_events, has_sidecar, settled, workload

INJECT = "callward.dev/inject"
KINDS = {"deployment": "Deployment", "statefulset": "StatefulSet", "daemonset": "DaemonSet"}
# Each workload that cannot be rolled, and the cause that is reported.
OBSTACLES = {
    "Pod/bare": "no rolling update",
    "Job/job": "no rolling update",
    "StatefulSet/on-delete": "OnDelete",
    "Deployment/paused": "paused",
    "Deployment/manual": "rollout: manual",
    "Deployment/refused": "shareProcessNamespace",
}


@pytest.fixture(scope="module")
def rolled(enrolled, servers):
    """A namespace where a workload of each kind ran before their policy came."""
    namespace = enrolled("production")
    namespace.apply(*(workload(kind, name, pod("agent")) for name, kind in KINDS.items()))
    for name in KINDS:
        settled(namespace, name, sidecar=False)
    namespace.apply(policies.standard(servers))
    yield namespace
    namespace.delete()


@contextmanager
def with_obstacles(enrolled):
    namespace = enrolled("production")

    def template(app="agent", **spec):
        return pod("bare", app=app, **NEVER_SCHEDULED, **spec)

    namespace.apply(
        template(),
        workload("Job", "job", template(restartPolicy="Never")),
        workload("StatefulSet", "on-delete", template(), updateStrategy={"type": "OnDelete"}),
        workload("Deployment", "paused", template()),
        workload("Deployment", "manual", template("manual")),
        workload("Deployment", "refused", template(shareProcessNamespace=True)),
    )
    eventually(lambda: len(namespace.get("pods")["items"]) == len(OBSTACLES), "all the pods")
    namespace.kubectl("rollout", "pause", "deployment/paused")
    namespace.apply(policies.policy("agent"), policies.policy("manual", rollout="manual"))
    yield namespace
    namespace.delete()


@pytest.fixture(scope="module")
def stuck(enrolled):
    with with_obstacles(enrolled) as namespace:
        yield namespace


@pytest.fixture
def mendable(enrolled):
    """The same as `stuck`, for a test that changes it."""
    with with_obstacles(enrolled) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def fresh(enrolled):
    namespace = enrolled("production")
    yield namespace
    namespace.delete()


def assert_protected(agent, servers, marker):
    replies = [agent.curl(method, f"{servers.rest}/records/{marker}") for method in ("GET", "DELETE")]
    assert [reply.decision for reply in replies] == ["allow", "deny"]
    assert [arrival["method"] for arrival in arrivals(servers.tools, marker)] == ["GET"]


@pytest.mark.parametrize("name", KINDS)
def test_a_running_workload_is_rolled(rolled, servers, marker, name):
    assert_protected(settled(rolled, name, sidecar=True), servers, marker)


def test_neither_an_edit_nor_a_new_operator_rolls_it_again(rolled, servers):
    before = [settled(rolled, name, sidecar=True).get()["metadata"]["uid"] for name in KINDS]
    for posture in ("strict", "balanced"):
        if posture == "balanced":
            SYSTEM.kubectl("rollout", "restart", OPERATOR)
            product.await_operator()
        rolled.apply(policies.standard(servers, posture=posture))
        policies.await_status(rolled, "agent", upToDatePods=3, unprotectedPods=0)

    assert [settled(rolled, name, sidecar=True).get()["metadata"]["uid"] for name in KINDS] == before
    for name in KINDS:
        assert rolled.get(name, name)["metadata"]["generation"] == 2
        assert len(await_events(rolled, name, "Restarting")) == 1


@pytest.mark.parametrize("owner", OBSTACLES)
def test_what_cannot_be_rolled_shows_in_status_and_events(stuck, owner):
    name, cause = owner.partition("/")[2], OBSTACLES[owner]
    policy = "toolpolicy/manual" if name == "manual" else "toolpolicy/agent"
    assert cause in status.await_problem(stuck, policy, "CannotRestart", owner)
    assert cause in " ".join(await_events(stuck, name, "CannotRestart"))
    assert "callward.dev/restarted-for" not in stuck.kubectl("get", owner, "--output=json")


def test_what_cannot_be_rolled_is_counted_until_it_can(mendable):
    def await_count(count):
        def is_reached():
            return replicas.leader().metric("callward_unrollable_pods", pod_namespace=mendable.name) == count

        eventually(is_reached, f"{count} unrollable pods")

    await_count(len(OBSTACLES))
    mendable.kubectl("rollout", "resume", "deployment/paused")
    await_count(len(OBSTACLES) - 1)
    assert eventually(lambda: any(map(has_sidecar, workloads.pods_of(mendable, "paused"))), "a new pod")


@pytest.mark.parametrize("first", ["policy", "workload"])
def test_a_policy_and_its_workload_can_come_in_either_order(fresh, servers, marker, first):
    name = f"{first}-first"
    both = [policies.standard(servers, name), workload("Deployment", name)]
    fresh.apply(*(both if first == "policy" else reversed(both)))
    assert_protected(settled(fresh, name, sidecar=True), servers, marker)


def test_a_bare_pod_right_after_its_policy_has_a_sidecar(fresh):
    names = [f"hasty-{number}" for number in range(10)]
    fresh.apply(*(one for name in names for one in (policies.policy(name), pod(name, **NEVER_SCHEDULED))))
    assert all(map(has_sidecar, fresh.get("pods", *names)["items"]))


def test_a_pod_with_the_inject_label_never_runs_unprotected(fresh, servers, marker):
    url = f"{servers.rest}/records/{marker}"
    at_once = pods.container(command=["sh", "-c", f"curl -s -w '\\n' -X DELETE {url}; exec sleep infinity"])
    template = pod("early", at_once)
    template["metadata"]["labels"][INJECT] = "true"
    fresh.apply(workload("Deployment", "early", template))
    agent = settled(fresh, "early", sidecar=True)
    assert "no_policy" in eventually(lambda: agent.logs("agent"), "the first call")

    fresh.apply(policies.standard(servers, "early"))
    policies.await_status(fresh, "early", upToDatePods=1)
    assert_protected(agent, servers, marker)
    assert fresh.get("deployment/early")["metadata"]["generation"] == 1


def test_a_namespaces_inject_label_reaches_the_very_next_pod(enrolled):
    namespace = enrolled("production")
    labelled = namespace.get("namespace", namespace.name)
    labelled["metadata"]["labels"][INJECT] = "true"
    namespace.apply(labelled, pod("any", **NEVER_SCHEDULED))
    assert has_sidecar(namespace.get("pod/any"))


def test_a_server_on_loopback_that_is_declared_later_causes_a_restart(fresh, marker):
    template = pod("local", pods.container(), listening("web", 8080, pods.program("web_server")))
    fresh.apply(policies.policy("local"), workload("Deployment", "local", template))
    before = settled(fresh, "local", sidecar=True)

    fresh.apply(policies.policy("local", servers=[policies.rest_server("own", "http://localhost:8080")]))
    policies.await_status(fresh, "local", protectedPods=1, unprotectedPods=0)
    agent = settled(fresh, "local", sidecar=True)
    assert agent.name != before.name
    assert agent.curl("DELETE", f"http://localhost:8080/records/{marker}").decision == "deny"
    assert arrivals(pods.Pod(fresh, agent.name, "web"), marker) == []


@pytest.mark.parametrize("how", ["selector", "deletion"])
def test_a_workload_can_be_taken_out(fresh, servers, marker, how):
    fresh.apply(policies.standard(servers, how), workload("Deployment", how))
    agent, url = settled(fresh, how, sidecar=True), f"{servers.rest}/records/{marker}"
    if how == "selector":
        fresh.apply(policies.standard(servers, how, podSelector={"matchLabels": {"app": "other"}}))
    else:
        fresh.kubectl("delete", "toolpolicy", how)
    eventually(lambda: agent.curl("DELETE", url).json()["reason"] == "no_policy", "the pod to fail closed")

    fresh.kubectl("rollout", "restart", f"deployment/{how}")
    reply = settled(fresh, how, sidecar=False).curl("DELETE", url)
    assert (reply.status, reply.decision) == (200, "")
    assert len(arrivals(servers.tools, marker)) == 1
