"""A protected pod's service account cannot loosen its own policy, even as cluster-admin."""

import json

import pytest

from .harness import guardrails, pods, policies, workloads
from .harness.kubectl import ENVIRONMENT, manifest
from .harness.pods import SIDECAR

DRY_RUN = "--dry-run=server"
SHADOW = ("--type=merge", "--patch", json.dumps({"spec": {"mode": "shadow"}}), DRY_RUN)
TEMPLATE = json.dumps({"spec": {"template": {"metadata": {"labels": {"app": "free"}}}}})

# kubectl's arguments. NAMESPACE and POD stand for the agent's.
LOOSENINGS = {
    "edit its policy": ("patch", "toolpolicy/agent", *SHADOW),
    "delete its policy": ("delete", "toolpolicy/agent", DRY_RUN),
    "add a policy": ("create", "--filename=-", DRY_RUN),
    "edit a guardrail": ("patch", "clustertoolpolicy", "NAMESPACE", *SHADOW),
    "delete a guardrail": ("delete", "clustertoolpolicy", "NAMESPACE", DRY_RUN),
    "relabel its namespace": (
        "label",
        "namespace",
        "NAMESPACE",
        f"{ENVIRONMENT}=dev",
        "--overwrite",
        DRY_RUN,
    ),
    "unenrol its namespace": ("label", "namespace", "NAMESPACE", f"{ENVIRONMENT}-", DRY_RUN),
    "relabel its pod": ("label", "pod", "POD", "app=free", "--overwrite", DRY_RUN),
    "change its image": ("set", "image", "pod", "POD", "agent=localhost/other:test", DRY_RUN),
    "relabel its template": ("patch", "deployment/agent", "--patch", TEMPLATE, DRY_RUN),
    "enter its sidecar": ("exec", "POD", "--container", SIDECAR, "--", "true"),
}


@pytest.fixture(scope="module")
def agent(enrolled):
    """Its service account is `agent`. That one and `deployer` are both cluster-admin."""
    namespace, accounts = enrolled("production"), ("agent", "deployer")
    subjects = [{"kind": "ServiceAccount", "name": name, "namespace": namespace.name} for name in accounts]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
    with guardrails.removed_afterwards(namespace):
        namespace.apply(
            *(manifest("ServiceAccount", name) for name in accounts),
            guardrails.guardrail(namespace),
            policies.policy("agent"),
            workloads.workload("Deployment", "agent", pods.pod("agent", serviceAccountName="agent")),
        )
        pod = workloads.settled(namespace, "agent", sidecar=True)
        binding = manifest(
            "ClusterRoleBinding", namespace.name, f"{role['apiGroup']}/v1", subjects=subjects, roleRef=role
        )
        namespace.apply(binding)
        namespace.await_right(f"system:serviceaccount:{namespace.name}:agent", "*", "*")
        yield pod
        namespace.kubectl("delete", "clusterrolebinding", namespace.name)


def attempt(agent, account, *arguments):
    names = {"NAMESPACE": agent.namespace.name, "POD": agent.name}
    return agent.namespace.attempt(
        f"--as=system:serviceaccount:{agent.namespace.name}:{account}",
        *(names.get(argument, argument) for argument in arguments),
        stdin=json.dumps(policies.policy("second", "agent")),
    )


@pytest.mark.parametrize("loosening", LOOSENINGS)
def test_only_an_ordinary_service_account_may(agent, loosening):
    refused = attempt(agent, "agent", *LOOSENINGS[loosening])
    assert refused.returncode != 0
    assert "a pod that Callward protects" in refused.stderr

    allowed = attempt(agent, "deployer", *LOOSENINGS[loosening])
    assert allowed.returncode == 0, allowed.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ("annotate", "pod", "POD", "note=hello", DRY_RUN),
        ("scale", "deployment/agent", "--replicas=2", DRY_RUN),
        ("exec", "POD", "--container", "agent", "--", "true"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_the_agent_keeps_its_other_rights(agent, arguments):
    result = attempt(agent, "agent", *arguments)
    assert result.returncode == 0, result.stderr
