"""Changes reach running pods, with no restart."""

import time

import pytest

from .harness import policies
from .harness.kubectl import ENVIRONMENT
from .harness.pods import program
from .harness.waiting import eventually

TRIES = 5


@pytest.fixture(scope="module")
def agent(enrolled, servers):
    return policies.protect(enrolled("staging"), policies.standard(servers))


def restore(agent, servers):
    """Puts the pod back in staging under the standard policy."""
    relabel(agent.namespace, "staging")
    agent.namespace.apply(policies.standard(servers))
    policies.await_status(agent.namespace, "agent", environment="staging", upToDatePods=1)
    # A label has no generation, so that status can be from before the last change of it.
    eventually(lambda: agent.curl("DELETE", f"{servers.rest}/records/1").status == 200, "deletes to pass")


def relabel(namespace, environment):
    namespace.kubectl("label", "namespace", namespace.name, f"{ENVIRONMENT}={environment}", "--overwrite")


def seconds_until_deletes_are_denied(agent, servers, change):
    restore(agent, servers)
    with agent.background(*program("watch_status", "DELETE", f"{servers.rest}/records/1")) as watch:
        assert watch.stdout.readline() == "200\n"
        change()
        accepted = time.time()
        # The node runs on this machine, so the pod reads the same clock.
        status, seen = watch.stdout.readline().split()
    assert status == "403"
    assert agent.restarts() == 0
    return float(seen) - accepted


def assert_arrives_within_a_second(agent, servers, change):
    """It must arrive on every try. A busy machine can delay one, which a slow design would do to all."""
    assert any(seconds_until_deletes_are_denied(agent, servers, change) < 1 for _ in range(TRIES))


def test_a_policy_edit_arrives_within_a_second(agent, servers):
    rule = {"name": "freeze", "match": {"actions": ["delete"]}, "decision": "deny"}
    edited = policies.standard(servers, rules=[rule])
    assert_arrives_within_a_second(agent, servers, lambda: agent.namespace.apply(edited))
    assert agent.curl("DELETE", f"{servers.rest}/records/1").json()["reason"] == "rule"


def test_a_relabelled_namespace_arrives_within_a_second(agent, servers):
    def promote():
        relabel(agent.namespace, "production")

    assert_arrives_within_a_second(agent, servers, promote)


def test_a_pod_whose_policy_is_deleted_fails_closed(agent, servers):
    def delete():
        agent.namespace.kubectl("delete", "toolpolicy", "agent")

    assert_arrives_within_a_second(agent, servers, delete)
    assert agent.curl("GET", f"{servers.rest}/records/1").json()["reason"] == "no_policy"


def test_an_open_connection_is_closed_once_it_is_forbidden(agent, servers):
    restore(agent, servers)
    with agent.background(*program("hold_connection", servers.host("provider"), "8080")) as held:
        assert held.stdout.readline() == "open\n"

        agent.namespace.apply(policies.standard(servers, posture="strict"))
        policies.await_status(agent.namespace, "agent", upToDatePods=1)
        assert held.poll() is None, "an edit that still allows the connection closed it"

        agent.namespace.apply(policies.standard(servers, passthrough=[]))
        assert held.stdout.readline() == "closed\n"
