"""A credential is the sidecar's alone, and what a contract remembers outlives the sidecar."""

import json
import secrets
from base64 import b64encode

import pytest

from .harness import audit, guardrails, metrics, node, pods, policies, replicas, workloads
from .harness.approvals import start_receiver
from .harness.kubectl import manifest
from .harness.pods import SIDECAR, Pod
from .harness.product import OPERATOR, SYSTEM
from .harness.servers import arrivals
from .harness.waiting import eventually
from .harness.workloads import settled, workload


def store_secret(namespace, name):
    value = secrets.token_hex(16)
    namespace.apply(manifest("Secret", name, data={"token": b64encode(value.encode()).decode()}))
    return value


def with_secret(receiver, name, secret):
    credentials = {"secret": secret, "key": "token"}
    declared = policies.rest_server("rest", f"http://{receiver.address()}:8080", credentials=credentials)
    return policies.policy(name, servers=[declared])


def authorization_sent(agent, receiver):
    """What the server got with one more call, or why it got none."""
    marker = secrets.token_hex(8)
    url = f"http://{receiver.address()}:8080/records/{marker}"
    reply = agent.curl("PUT", url, "-H", "Authorization: Bearer mine")
    if reply.status != 200:
        return reply.json()["reason"]
    (arrival,) = arrivals(receiver, marker)
    return arrival["headers"]["authorization"]


def await_sent(agent, receiver, value):
    def is_sent():
        # A changed pod makes the kubelet refresh its volumes now, and not within a minute.
        agent.namespace.kubectl(
            "annotate", "pod", agent.name, f"touched={secrets.token_hex(4)}", "--overwrite"
        )
        return authorization_sent(agent, receiver) == f"Bearer {value}"

    eventually(is_sent, "the Secret's value to be used")


@pytest.fixture(scope="module")
def namespace(enrolled):
    namespace = enrolled("staging")
    yield namespace
    namespace.delete()


@pytest.fixture(scope="module")
def receiver(namespace):
    return start_receiver(namespace)


@pytest.fixture(scope="module")
def value(namespace):
    return store_secret(namespace, "api-token")


@pytest.fixture(scope="module")
def agent(namespace, receiver, value):
    return policies.protect(namespace, with_secret(receiver, "agent", "api-token"))


def secret_volume(stored):
    (name,) = [volume["name"] for volume in stored["spec"]["volumes"] if "api-token" in json.dumps(volume)]
    return name


def test_the_secret_is_mounted_in_the_sidecar_alone(agent, receiver, value):
    assert authorization_sent(agent, receiver) == f"Bearer {value}"
    stored = agent.get()
    containers = stored["spec"]["initContainers"] + stored["spec"]["containers"]
    mounts = [(one["name"], mount["name"]) for one in containers for mount in one.get("volumeMounts", [])]
    assert [name for name, volume in mounts if volume == secret_volume(stored)] == [SIDECAR]

    assert agent.attempt("grep", "-Rqs", value, "/run", "/tmp").returncode != 0
    audit.decision(agent, tool="put_record")
    measured = node.run("curl", "-sS", f"http://{agent.address()}:{metrics.SIDECAR_PORT}/metrics")
    assert value not in agent.run("env") + json.dumps(stored) + agent.logs(SIDECAR) + measured


def test_a_container_that_mounts_its_volume_is_refused(agent):
    taker = pods.container(volumeMounts=[{"name": secret_volume(agent.get()), "mountPath": "/taken"}])
    refusal = agent.namespace.refusal(pods.pod("candidate", taker, app="agent"))
    assert "denied the request" in refusal
    assert "volumeMounts[0]" in refusal


def test_a_secret_can_come_late_and_be_rotated_without_a_restart(namespace, receiver):
    agent = policies.protect(namespace, with_secret(receiver, "rotating", "rotating"))
    assert authorization_sent(agent, receiver) == "credential_unavailable"
    for _ in range(2):
        await_sent(agent, receiver, store_secret(namespace, "rotating"))
    assert agent.restarts() == 0


def test_naming_a_new_secret_rolls_the_workload_once(namespace, receiver, value):
    policies.enact(namespace, with_secret(receiver, "rolled", "api-token"))
    namespace.apply(workload("Deployment", "rolled"))
    before = settled(namespace, "rolled", sidecar=True)

    second = store_secret(namespace, "second")
    namespace.apply(with_secret(receiver, "rolled", "second"))

    def is_replaced():
        return before.name not in [one["metadata"]["name"] for one in workloads.pods_of(namespace, "rolled")]

    eventually(is_replaced, "the old pod to go")
    policies.await_status(namespace, "rolled", protectedPods=1, unprotectedPods=0)
    assert authorization_sent(settled(namespace, "rolled", sidecar=True), receiver) == f"Bearer {second}"
    assert namespace.get("deployment/rolled")["metadata"]["generation"] == 2


@pytest.mark.parametrize("asked", [("get", "secret/api-token"), ("list", "secrets"), ("watch", "secrets")])
def test_the_operator_cannot_read_users_secrets(namespace, asked):
    account = SYSTEM.get(OPERATOR)["spec"]["template"]["spec"]["serviceAccountName"]
    as_operator = f"--as=system:serviceaccount:{SYSTEM.name}:{account}"
    assert namespace.attempt("auth", "can-i", "list", "pods", as_operator).stdout.strip() == "yes"
    assert namespace.attempt("auth", "can-i", *asked, as_operator).stdout.strip() == "no"


def test_an_author_must_be_allowed_to_get_the_secret(namespace, receiver):
    rights = {
        "author": ("--verb=get,create,patch", "--resource=toolpolicies"),
        "own-secret": ("--verb=get", "--resource=secrets", "--resource-name=own"),
    }
    for role, rule in rights.items():
        namespace.kubectl("create", "role", role, *rule)
        namespace.kubectl("create", "rolebinding", role, f"--role={role}", "--user=author")

    def apply(wanted):
        return namespace.attempt("apply", "--as=author", "--filename=-", stdin=json.dumps(wanted))

    def assert_refused(wanted):
        refusal = apply(wanted).stderr
        assert "denied the request" in refusal
        assert "payroll" in refusal

    eventually(lambda: apply(with_secret(receiver, "authored", "own")).returncode == 0, "the roles to count")
    assert_refused(with_secret(receiver, "another", "payroll"))
    assert_refused(with_secret(receiver, "authored", "payroll"))

    on_a_tool = policies.policy("on-a-tool", servers=[policies.rest_server("rest", "http://records")])
    on_a_tool["spec"]["servers"][0]["tools"][0]["credentials"] = {"secret": "payroll", "key": "token"}
    assert_refused(on_a_tool)

    # Sending someone else's credential to another server takes the same right as naming it.
    redirected = with_secret(receiver, "theirs", "payroll")
    namespace.apply(redirected)
    redirected["spec"]["servers"][0]["url"] = "http://elsewhere"
    assert_refused(redirected)


def test_a_guardrail_cannot_have_credentials(namespace, receiver):
    declared = with_secret(receiver, "any", "api-token")["spec"]["servers"]
    refusal = namespace.refusal(guardrails.guardrail(namespace, servers=declared))
    assert "denied the request" in refusal
    assert "credentials" in refusal


def test_budgets_taint_and_idempotency_survive_a_restart(namespace, receiver, marker):
    address = f"http://{receiver.address()}:8080"
    contracts = {
        "read": {"action": "read", "result": {"untrusted": True}},
        "write": {},
        "add": {"idempotency": {"window": "1h"}, "taintExempt": True},
    }
    tools = [
        {"name": name, "method": "POST", "path": f"/{name}/{{id}}", **contracts[name]} for name in contracts
    ]
    budgets = [{"name": "reads", "window": "1h", "tools": ["read"], "calls": 1}]
    wanted = policies.policy("durable", servers=[policies.server("rest", address, tools)], budgets=budgets)
    agent = policies.protect(namespace, wanted)

    def call(tool):
        return agent.curl("POST", f"{address}/{tool}/{marker}", "--json", "{}")

    assert [call(tool).status for tool in ("read", "add")] == [200, 200]
    replicas.kill(Pod(namespace, agent.name, SIDECAR))
    assert [call(tool).json()["reason"] for tool in ("read", "write")] == ["budget_spent", "tainted"]
    call("add")
    assert [arrival["path"] for arrival in arrivals(receiver, marker)] == [
        f"/read/{marker}",
        f"/add/{marker}",
    ]
