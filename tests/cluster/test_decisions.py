"""One policy and one unmodified agent, in a staging and a production namespace."""

import pytest

from .harness import audit, pods, prometheus
from .harness.servers import arrivals
from .harness.waiting import eventually


def test_a_delete_runs_in_staging(staging, servers, marker):
    reply = staging.curl("DELETE", f"{servers.rest}/records/{marker}")
    assert (reply.status, reply.decision) == (200, "audit")
    assert arrivals(servers.tools, marker) == [{"method": "DELETE", "path": f"/records/{marker}"}]


def test_a_delete_never_reaches_the_server_in_production(production, servers, marker):
    reply = production.curl("DELETE", f"{servers.rest}/records/{marker}")
    assert (reply.status, reply.decision) == (403, "deny")
    assert reply.json().keys() >= {"decision", "reason", "detail", "id"}
    assert arrivals(servers.tools, marker) == []


def test_a_write_is_escalated_in_production(production, servers, marker):
    reply = production.curl("PUT", f"{servers.rest}/records/{marker}")
    assert (reply.status, reply.decision) == (403, "escalate")
    assert arrivals(servers.tools, marker) == []


def test_a_read_passes_in_production(production, servers, marker):
    reply = production.curl("GET", f"{servers.rest}/records/{marker}")
    assert (reply.status, reply.decision) == (200, "allow")
    assert reply.json()["path"] == f"/records/{marker}"


def test_an_mcp_delete_runs_in_staging(staging, servers, marker):
    seen = staging.call_mcp(servers.mcp, "delete_record", marker)
    assert seen["tools"] == ["delete_record", "read_record"]
    assert not seen["result"]["isError"]
    assert arrivals(servers.mcp_tools, marker) == [{"tool": "delete_record", "record": marker}]


def test_an_mcp_delete_never_reaches_the_server_in_production(production, servers, marker):
    seen = production.call_mcp(servers.mcp, "delete_record", marker)
    assert seen["tools"] == ["read_record"]
    assert seen["result"]["isError"]
    assert seen["result"]["_meta"]["callward.dev/decision"]["decision"] == "deny"
    assert arrivals(servers.mcp_tools, marker) == []


def test_an_mcp_read_passes_in_production(production, servers, marker):
    seen = production.call_mcp(servers.mcp, "read_record", marker)
    assert seen["result"]["content"][0]["text"] == f"read_record {marker}"


def test_a_denial_is_recorded_under_the_id_that_the_agent_got(production, servers):
    problem = production.curl("DELETE", f"{servers.rest}/records/1").json()
    record = audit.decision(production, id=problem["id"])
    expected = {
        "decision": "deny",
        "reason": problem["reason"],
        "mode": "enforce",
        "server": "rest",
        "tool": "delete_record",
        "environment": "production",
    }
    assert {field: record[field] for field in expected} == expected
    assert record.keys() >= {"time", "explanation", "score", "factors", "policy_version"}


def test_a_forwarded_call_has_an_outcome_record(staging, servers, marker):
    staging.curl("PUT", f"{servers.rest}/records/{marker}")
    decision = audit.decision(staging, server="rest", tool="put_record", path=f"/records/{marker}")
    outcomes = eventually(
        lambda: audit.records(staging, type="outcome", id=decision["id"]), "the outcome record"
    )
    assert [outcome["status"] for outcome in outcomes] == [200]


def test_an_undeclared_path_is_denied(staging, servers, marker):
    reply = staging.curl("GET", f"{servers.rest}/admin/{marker}")
    assert (reply.status, reply.json()["reason"]) == (403, "unknown_tool")
    assert arrivals(servers.tools, marker) == []


@pytest.mark.parametrize(("scheme", "port"), [("http", 8080), ("https", 8443)])
def test_an_undeclared_host_gets_a_readable_denial(staging, servers, marker, scheme, port):
    reply = staging.curl("GET", f"{scheme}://{servers.host('unlisted')}:{port}/records/{marker}")
    assert (reply.status, reply.json()["reason"]) == (403, "unknown_destination")
    assert arrivals(servers.provider, marker) == []


def test_a_sidecar_that_no_policy_selects_denies_everything(staging, servers, marker):
    wanted = pods.pod("unselected")
    wanted["metadata"]["labels"]["callward.dev/inject"] = "true"
    reply = pods.start(staging.namespace, wanted).curl("GET", f"{servers.rest}/records/{marker}")
    assert (reply.status, reply.json()["reason"]) == (403, "no_policy")
    assert arrivals(servers.tools, marker) == []


def test_prometheus_shows_the_rates_for_each_namespace(staging, production, servers, tmp_path):
    lenient, guarded = staging.namespace.name, production.namespace.name
    jobs = [prometheus.by_annotations()]
    with prometheus.discovering(tmp_path, jobs, staging.namespace, production.namespace) as server:

        def rates(decision):
            # Other tests' pods share these namespaces, and may be scraped first.
            series = f'callward_decisions_total{{pod="agent",mode="enforce",decision="{decision}"}}'
            return server.by_namespace(f"rate({series}[10m])")

        # Staging has never escalated, so its series is there only if each starts at 0.
        eventually(lambda: rates("escalate").keys() == {lenient, guarded}, "two scrapes of each")
        for agent in (staging, production):
            for method in ("DELETE", "PUT"):
                agent.curl(method, f"{servers.rest}/records/1")
        for decision in ("deny", "escalate"):
            eventually(lambda decision=decision: rates(decision).get(guarded), f"a {decision} rate")
            assert rates(decision)[lenient] == 0
