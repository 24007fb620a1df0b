"""Nothing in a namespace loosens a ClusterToolPolicy. Without one, staging lets all these calls pass."""

import pytest

from .harness import audit, guardrails, pods, policies, status, workloads
from .harness.guardrails import guardrail
from .harness.policies import policy, rest_server, server
from .harness.servers import arrivals
from .harness.workloads import NEVER_SCHEDULED, has_sidecar, workload

PATH = "/records/{id}"
EXCEPTION = {"match": {"tools": ["put_record", "delete_record"]}, "decision": "allow", "reason": "Trusted."}


def tools(*names, **labels):
    methods = ("GET", "PUT", "DELETE")
    return [{"name": n, "method": m, "path": PATH, **labels} for n, m in zip(names, methods, strict=True)]


# Each takes the server's URL and gives a ToolPolicy's spec.
LOOSENINGS = {
    "exception": lambda url: {"servers": [rest_server("rest", url)], "exceptions": [EXCEPTION]},
    "shadow mode": lambda url: {"servers": [rest_server("rest", url)], "mode": "shadow"},
    "shadow mode with nothing declared": lambda url: {"mode": "shadow"},
    "renaming": lambda url: {"servers": [server("other", url, tools("look", "tidy", "archive"))]},
    "relabelling": lambda url: {
        "posture": "permissive",
        "servers": [
            server(
                "rest",
                url,
                tools("get_record", "put_record", "delete_record", action="read", dataClass="public"),
            )
        ],
    },
}


@pytest.fixture(scope="module")
def agent(enrolled, servers):
    """DELETE is denied by the guardrail's name for it, and PUT by the guardrail's label."""
    namespace = enrolled("staging")
    read, write, delete = tools("get_record", "put_record", "delete_record")
    wanted = guardrail(
        namespace,
        servers=[server("records", servers.rest, [read, {**write, "dataClass": "customer_pii"}, delete])],
        passthrough=[{"host": servers.host("provider"), "port": 8080}],
        rules=[
            {"name": "by-name", "match": {"tools": ["delete_record"]}, "decision": "deny"},
            {"name": "by-label", "match": {"dataClasses": ["customer_pii"]}, "decision": "deny"},
        ],
    )
    with guardrails.removed_afterwards(namespace):
        namespace.apply(wanted)
        namespace.wait(f"clustertoolpolicy/{namespace.name}", "jsonpath={.status.observedGeneration}=1")
        yield policies.protect(namespace, policy("agent"))


@pytest.fixture
def bare(enrolled):
    """A namespace with no policy yet."""
    namespace = enrolled("staging")
    with guardrails.removed_afterwards(namespace):
        yield namespace


def adopt(agent, **spec):
    agent.namespace.apply(policy("agent", **spec))
    policies.await_status(agent.namespace, "agent", upToDatePods=1)


@pytest.mark.parametrize("loosening", LOOSENINGS)
def test_a_namespace_cannot_loosen_it(agent, servers, marker, loosening):
    adopt(agent, **LOOSENINGS[loosening](servers.rest))
    url = f"{servers.rest}/records/{marker}"
    assert [agent.curl(method, url).status for method in ("GET", "PUT", "DELETE")] == [200, 403, 403]
    assert [arrival["method"] for arrival in arrivals(servers.tools, marker)] == ["GET"]
    for method in ("PUT", "DELETE"):
        record = audit.decision(agent, method=method, path=f"/records/{marker}", mode="enforce")
        assert (record["decision"], record["reason"]) == ("deny", "rule")
        assert agent.namespace.name in record["policy"]


def test_passthrough_opens_no_way_to_its_servers(agent, servers, marker):
    host, address = servers.host("rest"), servers.tools.address()
    adopt(agent, passthrough=[{"host": host, "port": 8080}, {"cidr": f"{address}/32", "port": 8080}])
    for target in (host, address):
        assert agent.curl("DELETE", f"http://{target}:8080/records/{marker}").decision == "deny"
    assert arrivals(servers.tools, marker) == []


def test_its_passthrough_caps_the_namespaces(agent, servers, marker):
    hosts = [servers.host("provider"), servers.host("unlisted")]
    adopt(agent, passthrough=[{"host": host, "port": 8080} for host in hosts])
    replies = [agent.curl("GET", f"http://{host}:8080/{marker}/{host}") for host in hosts]
    assert [reply.status for reply in replies] == [200, 403]
    assert [arrival["path"] for arrival in arrivals(servers.provider, marker)] == [f"/{marker}/{hosts[0]}"]


def test_it_grants_nothing(agent, servers, marker):
    adopt(agent)
    for host in ("rest", "provider"):
        assert agent.curl("GET", f"http://{servers.host(host)}:8080/records/{marker}").decision == "deny"
    assert arrivals(servers.tools, marker) + arrivals(servers.provider, marker) == []


def test_proxy_interception_does_not_apply_under_it(agent):
    policies.enact(agent.namespace, policy("proxied", interception="proxy"))
    injected = agent.namespace.admitted(pods.pod("proxied"))["spec"]["initContainers"]
    assert injected[0]["name"] == "callward-setup"
    assert "--transparent" in injected[1]["args"]


def test_status_says_that_an_exception_is_overridden(agent, servers):
    adopt(agent, **LOOSENINGS["exception"](servers.rest))
    message = status.await_problem(
        agent.namespace, "toolpolicy/agent", "ExceptionOverridden", "delete_record"
    )
    assert agent.namespace.name in message


def test_require_sidecar_reaches_the_very_next_pod(bare):
    pod = pods.pod("any", **NEVER_SCHEDULED)
    bare.apply(guardrail(bare))
    assert not has_sidecar(bare.admitted(pod))
    bare.apply(guardrail(bare, requireSidecar=True), pod)
    assert has_sidecar(bare.get("pod/any"))


def test_a_manual_rollout_does_not_hold_it_back(bare, servers, marker):
    bare.apply(workload("Deployment", "held"), workload("Deployment", "unselected"))
    for name in ("held", "unselected"):
        workloads.settled(bare, name, sidecar=False)
    bare.apply(policies.standard(servers, "held", rollout="manual"))
    status.await_problem(bare, "toolpolicy/held", "CannotRestart", "manual")

    bare.apply(guardrail(bare, requireSidecar=True))
    url = f"{servers.rest}/records/{marker}"
    assert workloads.settled(bare, "held", sidecar=True).curl("GET", url).decision == "allow"
    assert (
        workloads.settled(bare, "unselected", sidecar=True).curl("PUT", url).json()["reason"] == "no_policy"
    )
    assert [arrival["method"] for arrival in arrivals(servers.tools, marker)] == ["GET"]
