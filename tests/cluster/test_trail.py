"""Records reach the store from real pods, and Kubernetes RBAC says who reads them."""

import json
import secrets

import pytest

from .harness import metrics, node, pods, product, replicas, trail
from .harness.approvals import cli
from .harness.kubectl import manifest
from .harness.pods import SIDECAR, container
from .harness.product import SYSTEM
from .harness.waiting import eventually


def session(marker):
    return "-H", f"Callward-Session: {marker}"


def await_decisions(namespace, marker, count):
    def found():
        decisions = trail.query(namespace, f"--session={marker}")
        return len(decisions) >= count and decisions

    return eventually(found, f"{count} decisions in the store")


@pytest.fixture
def auditor(production, tmp_path):
    """Runs `callward audit` as a user who may read the trail of production and nothing else."""
    user = f"auditor-{secrets.token_hex(3)}"
    production.namespace.kubectl(
        "create", "rolebinding", user, "--clusterrole=callward-auditor", f"--user={user}"
    )
    config = json.loads(node.run("kubectl", "config", "view", "--minify", "--flatten", "--output=json"))
    config["users"][0]["user"]["as"] = user
    (tmp_path / "config").write_text(json.dumps(config))
    return lambda *arguments: node.attempt("env", f"KUBECONFIG={tmp_path}/config", cli(), "audit", *arguments)


def test_reading_follows_rbac_by_namespace(production, staging, servers, marker, auditor):
    for agent in (production, staging):
        agent.curl("DELETE", f"{servers.rest}/records/{marker}", *session(marker))
    (own,), (other,) = (await_decisions(agent.namespace, marker, 1) for agent in (production, staging))
    here = f"--namespace={production.namespace.name}"
    listed = eventually(lambda: auditor("query", here, f"--session={marker}").stdout, "the binding to count")
    assert (own["id"] in listed, other["id"] in listed) == (True, False)
    assert "there is no decision" in auditor("show", other["id"], here).stderr
    for place in (f"--namespace={staging.namespace.name}", "--all-namespaces"):
        refused = auditor("query", place)
        assert (refused.returncode, refused.stdout) == (2, "")
        assert "callward-auditor" in refused.stderr
    everywhere = node.run(cli(), "audit", "query", "--all-namespaces", f"--session={marker}")
    assert (own["id"] in everywhere, other["id"] in everywhere) == (True, True)


def test_the_proxy_alone_reads_nothing(callward):
    path = f"/api/v1/namespaces/{SYSTEM.name}/services/https:callward-store:https/proxy/v1/trail"
    eventually(lambda: "must be logged in" in SYSTEM.attempt("get", f"--raw={path}").stderr, "a refusal")


def test_status_shows_the_store(callward):
    eventually(lambda: "Audit store: ready" in node.attempt(cli(), "status").stdout, "the store to be ready")


def test_a_story_says_who_approved_and_how_the_call_ended(agents, marker):
    def put():
        return agents.replicas[0].curl("PUT", agents.url(marker), "--json", '{"n": 7}', *session(marker))

    name = put().json()["approval"]
    agents.approve(name)
    agents.await_phase(name, "Approved")
    eventually(lambda: put().status == 200, "the approved call to run")
    agents.await_phase(name, "Spent")

    def story():
        newest = await_decisions(agents.namespace, marker, 2)[0]
        told = " ".join(trail.audit(agents.namespace, "show", newest["id"]).stdout.split())
        return "State spent" in told and "Status 200" in told and told

    told = eventually(story, "the whole story")
    for part in ("Deployment/agent", "rest/put_record", '"n": 7', "escalate", "approve by approver-1"):
        assert part in told


def test_a_job_that_ends_at_once_is_recorded_and_counted(production, servers, marker):
    namespace, name = production.namespace, f"nightly-{marker}"
    call = container(command=["curl", "-s", "-X", "DELETE", *session(marker), f"{servers.rest}/records/1"])
    pod = pods.pod("job", call, restartPolicy="Never", terminationGracePeriodSeconds=30)
    template = {"metadata": {"labels": {"app": "agent"}}, "spec": pod["spec"]}
    namespace.apply(manifest("Job", name, "batch/v1", spec={"backoffLimit": 0, "template": template}))
    namespace.kubectl("wait", f"job/{name}", "--for=condition=Complete", "--timeout=3m")
    namespace.kubectl("delete", f"job/{name}")

    (decision,) = await_decisions(namespace, marker, 1)
    assert trail.query(namespace, f"--workload=Job/{name}") == [decision]
    store, labels = trail.store().address(), {"workload": f"Job/{name}", "decision": "deny"}
    counted = "callward_recorded_decisions_total"
    assert eventually(lambda: metrics.total(store, metrics.OPERATOR_PORT, counted, **labels), "a count") == 1


def test_a_log_is_verified_against_the_store_after_the_store_was_killed(production, servers, marker):
    agent = pods.start(production.namespace, pods.pod("verified", app="agent"))
    replicas.kill(trail.store(), await_restart=False)
    for _ in range(3):
        agent.curl("DELETE", f"{servers.rest}/records/{marker}", *session(marker))
    assert len(await_decisions(agent.namespace, marker, 3)) == 3
    eventually(lambda: agent.logs(SIDECAR).count('"type":"decision"') == 3, "the log")
    log = agent.namespace.kubectl("logs", agent.name, "--container", SIDECAR, "--prefix", "--timestamps")
    agent.namespace.kubectl("delete", "pod", agent.name)

    assert "no break in 3 lines" in trail.audit(agent.namespace, "verify", "-", "--store", stdin=log).stdout
    cut = log[: log.rindex("\n", 0, log.rindex('"type":"decision"'))]
    assert "the tail is cut" in trail.audit(agent.namespace, "verify", "-", "--store", stdin=cut).stdout


def test_two_stores_can_share_postgres(production, servers, marker):
    url = f"postgres://postgres@{servers.host('postgres')}/postgres"
    SYSTEM.apply(manifest("Secret", "audit-database", stringData={"url": url}))
    try:
        product.install("store.postgresSecret=audit-database", "store.replicas=2")
        production.curl("DELETE", f"{servers.rest}/records/{marker}", *session(marker))
        (decision,) = await_decisions(production.namespace, marker, 1)
        count = f"select count(*) from records where call_key = '{decision['id']}'"
        assert servers.provider.run("psql", url, "-Atc", count).strip() == "1"
    finally:
        product.install()
        SYSTEM.kubectl("delete", "secret/audit-database")
