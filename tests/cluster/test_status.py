"""Is this enforced, where, and at which version? And if not, what is to be done?"""

import pytest

from .harness import audit, pods, policies, replicas, status
from .harness.kubectl import ENVIRONMENT
from .harness.servers import arrivals
from .harness.waiting import eventually
from .harness.workloads import NEVER_SCHEDULED


@pytest.fixture(scope="module")
def agent(enrolled, servers):
    return policies.protect(enrolled("production"), policies.standard(servers))


def test_kubectl_get_gives_the_version_that_records_name(agent, servers):
    policies.await_status(agent.namespace, "agent", upToDatePods=1)
    header, row = agent.namespace.kubectl("get", "toolpolicy/agent").splitlines()
    shown = dict(zip(header.split(), row.split(), strict=True))
    record = audit.decision(agent, id=agent.curl("DELETE", f"{servers.rest}/records/1").json()["id"])
    del shown["AGE"]
    assert shown == {
        "NAME": "agent",
        "READY": "True",
        "REASON": "Enforced",
        "MODE": "enforce",
        "ENVIRONMENT": "production",
        "VERSION": record["policy_version"],
        "PROTECTED": "1",
        "UP-TO-DATE": "1",
        "UNPROTECTED": "0",
    }


def test_the_command_succeeds_while_all_is_enforced(agent):
    version = policies.await_status(agent.namespace, "agent", upToDatePods=1)["version"]
    result = status.await_report("Operator: 2 of 2 replicas ready", "--namespace", agent.namespace.name)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"/agent: ready (mode enforce, environment production, version {version})" in result.stdout


def test_the_command_fails_with_what_is_wrong_and_what_to_do(enrolled):
    namespace = enrolled("staging")
    namespace.apply(pods.pod("agent", **NEVER_SCHEDULED), policies.policy("agent"), policies.policy("typo"))
    status.await_problem(namespace, "toolpolicy/agent", "CannotRestart")
    status.await_problem(namespace, "toolpolicy/typo", "NoPods")
    for scope in (f"--namespace={namespace.name}", "--all-namespaces"):
        result = status.command_line(scope)
        assert result.returncode == 1
        assert f"ToolPolicy {namespace.name}/agent: not ready" in result.stdout
        assert f"CannotRestart: Pod/agent in {namespace.name}" in result.stdout
        assert "Fix: Delete the pods" in result.stdout
        assert "NoPods: The selector matches no pod." in result.stdout


def test_a_stored_policy_that_is_invalid_stops_only_its_own_pods(agent, servers, marker):
    namespace, url = agent.namespace, f"{servers.rest}/records/{marker}"
    victim = policies.protect(namespace, policies.standard(servers, "victim"))
    unreadable = {"name": "half", "match": {"tools": ["*"]}, "when": "args.amount >", "decision": "deny"}
    with replicas.all_stopped():
        down = status.await_report("Down: Running pods keep deciding", "--namespace", namespace.name)
        namespace.kubectl("label", "namespace", namespace.name, f"{ENVIRONMENT}-")
        invalid = policies.standard(servers, "victim", rules=[unreadable])
        eventually(lambda: namespace.dry_run(invalid).returncode == 0, "the webhook to be passed over")
        namespace.apply(invalid)
        namespace.kubectl("label", "namespace", namespace.name, f"{ENVIRONMENT}=production")
    assert down.returncode == 1

    assert "spec.rules[0].when" in status.await_problem(namespace, "toolpolicy/victim", "Invalid")
    policies.await_status(namespace, "victim", upToDatePods=1)
    assert victim.curl("GET", url).json()["reason"] == "invalid_policy"
    assert audit.decision(victim, path=f"/records/{marker}")["reason"] == "invalid_policy"
    assert arrivals(servers.tools, marker) == []
    assert "Invalid: Its pods are denied everything" in status.command_line("-n", namespace.name).stdout

    # The other policy still takes edits while this one is invalid, and then this one is mended.
    for pod in (agent, victim):
        namespace.apply(policies.standard(servers, pod.name, posture="strict"))
        policies.await_status(namespace, pod.name, upToDatePods=1)
        assert pod.curl("GET", url).status == 200
