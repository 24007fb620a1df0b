"""Upgrading, uninstalling and the emergency switch. Each test ends with the default release."""

import json
import shutil
from datetime import UTC, datetime

import pytest

from .harness import audit, node, pods, policies, product, replicas, status, traffic, trail, workloads
from .harness.product import SYSTEM
from .harness.servers import arrivals
from .harness.waiting import eventually
from .harness.workloads import has_sidecar

NEW_POD = pods.pod("new", app="agent")


@pytest.fixture(scope="module")
def agent(enrolled, servers):
    return policies.protect(enrolled("production"), policies.standard(servers))


def await_admission(agent, *, sidecar):
    """The API server follows a change of the webhooks a little late."""

    def is_so():
        result = agent.namespace.dry_run(NEW_POD)
        return result.returncode == 0 and has_sidecar(json.loads(result.stdout)) == sidecar

    eventually(is_so, "admission to follow")


def test_an_upgrade_changes_the_definitions_and_drops_no_call(agent, servers, tmp_path):
    chart = shutil.copytree(product.CHART, tmp_path / "callward")
    definitions = chart / "templates/crds.yaml"
    definitions.write_text(definitions.read_text().replace("name: Up-to-date", "name: Upgraded"))
    before = set(replicas.running())
    with traffic.steady(agent, servers):
        try:
            product.install("sidecar.resources.limits.memory=96Mi", chart=chart)
            assert before.isdisjoint(replicas.running())
            eventually(lambda: "UPGRADED" in agent.namespace.kubectl("get", "toolpolicy"), "the new column")
            sidecar = agent.namespace.admitted(NEW_POD)["spec"]["initContainers"][1]
            assert sidecar["resources"]["limits"]["memory"] == "96Mi"
            policies.await_edit(agent, servers)
        finally:
            product.install()
    assert agent.restarts() == 0


def test_uninstalling_leaves_policies_in_force_and_sidecars_follow_a_reinstall(agent, servers):
    with traffic.steady(agent, servers) as calls:
        eventually(lambda: trail.query(agent.namespace), "records in the store")
        before = datetime.now(UTC).isoformat()
        try:
            node.run("helm", "uninstall", "callward", "--namespace", SYSTEM.name, "--wait")
            eventually(lambda: not SYSTEM.get("pods")["items"], "the operator to stop")
            calls.await_calls()
            assert agent.namespace.get("toolpolicy/agent")["spec"]["servers"]
            await_admission(agent, sidecar=False)
        finally:
            product.install()
        policies.await_edit(agent, servers)
    await_admission(agent, sidecar=True)
    assert eventually(lambda: trail.query(agent.namespace, f"--until={before}"), "the earlier records")


def test_the_emergency_switch_blocks_nothing_until_it_is_turned_off(agent, servers, marker):
    namespace, url = agent.namespace, f"{servers.rest}/records/{marker}"
    try:
        product.install("emergencyBypass=true")
        status.await_problem(namespace, "toolpolicy/agent", "Bypassed")
        policies.await_status(namespace, "agent", mode="shadow", upToDatePods=1)
        assert agent.curl("DELETE", url).status == 200
        assert audit.decision(agent, path=f"/records/{marker}", mode="shadow")["decision"] == "deny"
        await_admission(agent, sidecar=False)
        namespace.apply(workloads.workload("Deployment", "meanwhile", NEW_POD))
        workloads.settled(namespace, "meanwhile", sidecar=False)
    finally:
        product.install()
    rolled = workloads.settled(namespace, "meanwhile", sidecar=True)
    policies.await_status(namespace, "agent", mode="enforce", upToDatePods=2)
    assert [pod.curl("DELETE", url).decision for pod in (agent, rolled)] == ["deny", "deny"]
    assert len(arrivals(servers.tools, marker)) == 1
    namespace.kubectl("delete", "deployment/meanwhile")
