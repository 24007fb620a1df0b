"""examples/apis/kubernetes.yaml as it is, with unmodified kubectl in a protected pod."""

import json

import pytest
import yaml

from .harness import audit, node, policies
from .harness.approvals import answer_patch
from .harness.kubectl import manifest
from .harness.waiting import eventually


@pytest.fixture(scope="module")
def agent(enrolled):
    """RBAC lets it do all that the tests try, so that every refusal is Callward's."""
    namespace = enrolled("production")
    policy = yaml.safe_load((node.ROOT / "examples/apis/kubernetes.yaml").read_text())
    policy["spec"]["approval"] = {"hold": "0s"}
    namespace.apply(manifest("Secret", "database", stringData={"password": "made-up"}))
    account = f"--serviceaccount={namespace.name}:default"
    namespace.kubectl("create", "rolebinding", "agent", "--clusterrole=cluster-admin", account)
    namespace.await_right(f"system:serviceaccount:{namespace.name}:default", "get", "secrets")
    pod = policies.protect(namespace, policy)
    kubectl = node.run("sh", "-c", 'readlink -f "$(command -v kubectl)"').strip()
    namespace.kubectl("cp", kubectl, f"{pod.name}:/usr/local/bin/kubectl", f"--container={pod.container}")
    yield pod
    namespace.kubectl("delete", "pod", pod.name, "--wait=false")


def test_get(agent):
    assert agent.run("kubectl", "get", "pods", "--output=name") == f"pod/{agent.name}\n"
    assert (
        audit.decision(agent, path=f"/api/v1/namespaces/{agent.namespace.name}/pods")["decision"] == "allow"
    )


def test_watch(agent, marker):
    watch = ("timeout", "240", "kubectl", "get", "configmaps", "--watch", "--output=name")
    with agent.background(*watch) as watching:
        # The first listing is over, so only the watch can bring what is made now.
        assert "configmap/programs\n" in watching.stdout
        agent.namespace.apply(manifest("ConfigMap", marker))
        assert f"configmap/{marker}\n" in watching.stdout


def test_delete_is_denied(agent):
    assert "Forbidden" in agent.attempt("kubectl", "delete", "configmap", "programs").stderr
    record = audit.decision(agent, tool="delete")
    assert (record["decision"], record["reason"]) == ("deny", "deletes")
    assert agent.namespace.get("configmap", "programs")


@pytest.mark.parametrize(
    ("arguments", "tool"), [(("secret", "database"), "secrets"), (("secrets", "-A"), "all_secrets")]
)
def test_reading_secrets_is_denied(agent, arguments, tool):
    result = agent.attempt("kubectl", "get", *arguments, "--output=name")
    assert (result.returncode, result.stdout) == (1, "")
    assert "This agent does not use Secrets." in result.stderr
    record = audit.decision(agent, tool=tool)
    assert (record["decision"], record["reason"]) == ("deny", "rule")


def test_exec_runs_once_a_person_approves(agent, marker):
    command = ("kubectl", "exec", agent.name, "--container", agent.container, "--", "echo", marker)
    refused = agent.attempt(*command)
    assert (refused.returncode, refused.stdout) == (1, "")
    # kubectl tries a WebSocket first, which is a GET.
    name = audit.decision(agent, tool="exec", method="GET", decision="escalate")["approval"]["name"]
    patch = json.dumps(answer_patch("approve"))
    agent.namespace.kubectl("patch", "toolapproval", name, "--type=merge", "--patch", patch)
    assert eventually(lambda: agent.attempt(*command).stdout, "the approved exec") == f"{marker}\n"


def test_other_pods_keep_their_in_cluster_configuration(staging, unprotected):
    show = "echo $KUBERNETES_SERVICE_HOST; cat /var/run/secrets/kubernetes.io/serviceaccount/ca.crt"
    assert staging.run("sh", "-c", show) == unprotected.run("sh", "-c", show)
