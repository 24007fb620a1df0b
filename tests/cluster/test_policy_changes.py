"""Changes reach running pods, with no restart."""

import time

import pytest

from .harness import policies
from .harness.kubectl import ENVIRONMENT
from .harness.pods import program


@pytest.fixture(scope="module")
def running(enrolled, servers):
    return policies.protect(enrolled("staging"), policies.standard(servers))


@pytest.fixture
def agent(running, servers):
    """The module's pod, back in staging under the standard policy."""
    relabel(running.namespace, "staging")
    running.namespace.apply(policies.standard(servers))
    policies.await_status(running.namespace, "agent", environment="staging", upToDatePods=1)
    return running


def relabel(namespace, environment):
    namespace.kubectl("label", "namespace", namespace.name, f"{ENVIRONMENT}={environment}", "--overwrite")


def seconds_until_deletes_are_denied(agent, servers, change):
    with agent.background(*program("watch_status", "DELETE", f"{servers.rest}/records/1")) as watch:
        assert watch.stdout.readline() == "200\n"
        change()
        accepted = time.time()
        # The node runs on this machine, so the pod reads the same clock.
        status, seen = watch.stdout.readline().split()
    assert status == "403"
    assert agent.restarts() == 0
    return float(seen) - accepted


def test_a_policy_edit_arrives_within_a_second(agent, servers):
    rule = {"name": "freeze", "match": {"actions": ["delete"]}, "decision": "deny"}
    edited = policies.standard(servers, rules=[rule])
    assert seconds_until_deletes_are_denied(agent, servers, lambda: agent.namespace.apply(edited)) < 1
    assert agent.curl("DELETE", f"{servers.rest}/records/1").json()["reason"] == "rule"


def test_a_relabelled_namespace_arrives_within_a_second(agent, servers):
    def promote():
        relabel(agent.namespace, "production")

    assert seconds_until_deletes_are_denied(agent, servers, promote) < 1


def test_a_pod_whose_policy_is_deleted_fails_closed(agent, servers):
    def delete():
        agent.namespace.kubectl("delete", "toolpolicy", "agent")

    assert seconds_until_deletes_are_denied(agent, servers, delete) < 1
    assert agent.curl("GET", f"{servers.rest}/records/1").json()["reason"] == "no_policy"


def test_an_open_connection_is_closed_once_it_is_forbidden(agent, servers):
    with agent.background(*program("hold_connection", servers.host("provider"), "8080")) as held:
        assert held.stdout.readline() == "open\n"

        agent.namespace.apply(policies.standard(servers, posture="strict"))
        policies.await_status(agent.namespace, "agent", upToDatePods=1)
        assert held.poll() is None, "an edit that still allows the connection closed it"

        agent.namespace.apply(policies.standard(servers, passthrough=[]))
        assert held.stdout.readline() == "closed\n"
