"""Which tool a call is, when several patterns could take it."""

import pytest
from requests.exceptions import ProxyError

from interop.apis import running_agent
from support.processes import wait_until

HOSTS = ["shop.test", "a.shop.test", "a.b.shop.test", "eu.shop.test", "a.eu.shop.test", "vip.eu.shop.test"]
HOSTS += ["myshop.test", "paths.test", "names.test"]
PATHS = "https://paths.test"


def get(name, path, **fields):
    return {"name": name, "method": "GET", "path": path, **fields}


def server(name, url, tools, protocol="http"):
    return {"name": name, "protocol": protocol, "url": url, "dataClass": "public", "tools": tools}


SERVERS = [
    server("short", "https://*.shop.test", [get("short", "/")]),
    server("long", "https://*.eu.shop.test", [get("long", "/")]),
    server("exact", "https://vip.eu.shop.test", [get("exact", "/")]),
    server(
        "paths",
        PATHS,
        [
            get("rest", "/files/{*rest}", action="grant"),
            get("parameter", "/files/{id}", action="write"),
            get("literal", "/files/index"),
            get("versions", "/files/{name}/versions", when="has(query.all)"),
            {"name": "update", "methods": ["PUT", "PATCH"], "path": "/items/{id}"},
            {"name": "item", "methods": ["GET", "DELETE"], "path": "/items/{id}"},
            get("plain", "/jobs", action="write"),
            get("dry_run", "/jobs", when="has(query.dry)"),
            get("purge", "/jobs", when="has(query.purge)", action="delete"),
            get("by_path", "/logs/{name}", when="path.endsWith('-public')"),
            get("by_header", "/report", when="headers['x-kind'] == 'summary'"),
            get("report", "/report"),
            {"name": "by_body", "method": "POST", "path": "/sql", "when": "args.readOnly", "action": "read"},
            {"name": "sql", "method": "POST", "path": "/sql"},
            get("run", "/run", when="headers['x-target'] != ''", headers=["x-account"], action="write"),
        ],
    ),
    server(
        "names",
        "https://names.test/mcp",
        [
            {"name": "*", "action": "delete"},
            {"name": "get_*", "action": "read"},
            {"name": "get_*_key", "action": "write"},
            {"name": "get_public_key", "action": "read"},
            {"name": "*_all", "action": "write"},
            {"name": "query", "action": "read", "when": "args.sql.startsWith('select ')"},
        ],
        protocol="mcp",
    ),
]
RULES = [
    {"name": "real-name", "match": {"tools": ["get_salary"]}, "decision": "deny"},
    {"name": "pattern", "match": {"tools": ["get_*"]}, "when": "has(args.raw)", "decision": "deny"},
]


def reversed_lists(servers):
    return [{**one, "tools": one["tools"][::-1]} for one in reversed(servers)]


@pytest.fixture(scope="module", params=[SERVERS, reversed_lists(SERVERS)], ids=["in order", "reversed"])
def agent(request, tmp_path_factory):
    spec = {"servers": request.param, "rules": RULES}
    with running_agent(tmp_path_factory.mktemp("patterns"), spec, HOSTS) as running:
        yield running


@pytest.mark.parametrize(
    ("host", "tool"),
    [
        ("a.shop.test", "short"),
        ("a.b.shop.test", "short"),
        ("eu.shop.test", "short"),
        ("a.eu.shop.test", "long"),
        ("vip.eu.shop.test", "exact"),
    ],
)
def test_the_most_specific_host_wins(agent, host, tool):
    assert agent.call("GET", f"https://{host}/").judged == [(tool, "allow")]
    assert agent.api.arrivals[-1].headers["host"] == f"{host}.localhost:{agent.api.port}"


@pytest.mark.parametrize("host", ["shop.test", "myshop.test"])
def test_a_wildcard_stands_for_whole_labels(agent, host):
    with agent.new_records() as records, pytest.raises(ProxyError, match="403"):
        agent.call("GET", f"https://{host}/")
    assert [record["reason"] for record in records] == ["unknown_destination"]


@pytest.mark.parametrize(
    ("method", "path", "tool", "decision"),
    [
        ("GET", "/files/index", "literal", "allow"),
        ("GET", "/files/7", "parameter", "escalate"),
        ("GET", "/files/7/8", "rest", "deny"),
        ("GET", "/files/index/8", "rest", "deny"),
        ("GET", "/files", "rest", "deny"),
        ("GET", "/filesystem", None, "deny"),
        ("PUT", "/items/1", "update", "escalate"),
        ("PATCH", "/items/1", "update", "escalate"),
        ("POST", "/items/1", None, "deny"),
        ("GET", "/items/1", "item", "allow"),
        ("HEAD", "/items/1", "item", "allow"),
        ("DELETE", "/items/1", "item", "deny"),
        # A tool with `when` comes before one without, and of two the riskier.
        ("GET", "/jobs", "plain", "escalate"),
        ("GET", "/jobs?dry=1", "dry_run", "allow"),
        ("GET", "/jobs?dry=1&purge=1", "purge", "deny"),
        # If no `when` holds, the next best path is tried.
        ("GET", "/files/7/versions?all=1", "versions", "allow"),
        ("GET", "/files/7/versions", "rest", "deny"),
        ("GET", "/logs/web-public", "by_path", "allow"),
        ("GET", "/logs/web", None, "deny"),
    ],
)
def test_the_most_specific_route_wins(agent, method, path, tool, decision):
    assert agent.call(method, PATHS + path).judged == [(tool, decision)]


def test_when_reads_headers_and_the_body(agent):
    for kind, tool in [("summary", "by_header"), ("full", "report")]:
        assert agent.call("GET", f"{PATHS}/report", headers={"X-Kind": kind}).judged == [(tool, "allow")]
    assert agent.call("POST", f"{PATHS}/sql", json={"readOnly": True}).judged == [("by_body", "allow")]
    assert agent.call("POST", f"{PATHS}/sql", json={"readOnly": False}).judged == [("sql", "escalate")]


@pytest.mark.parametrize(
    ("method", "path", "options"),
    [
        ("GET", "/report", {}),
        ("POST", "/sql", {"json": {}}),
        ("POST", "/sql", {"json": {"readOnly": "yes"}}),
        ("POST", "/sql", {"json": {"readOnly": True, "read_only": False}}),
        ("POST", "/sql", {"data": b"\x00\x01"}),
    ],
    ids=["no header", "no field", "wrong type", "another spelling", "unreadable"],
)
def test_a_when_that_fails_denies_though_another_tool_would_fit(agent, method, path, options):
    outcome = agent.call(method, PATHS + path, **options)
    assert [record["decision"] for record in outcome.records] == ["deny"]


def test_an_approval_holds_for_the_named_headers_values_only(agent):
    asked = {"X-Target": "restart", "X-Account": "1", "X-Trace": "a"}
    agent.sidecar.approvals(
        "approve", agent.call("GET", f"{PATHS}/run", headers=asked).reply.json()["approval"]
    )
    assert not agent.call("GET", f"{PATHS}/run", headers={**asked, "X-Target": "destroy"}).forwarded
    assert not agent.call("GET", f"{PATHS}/run", headers={**asked, "X-Account": "2"}).forwarded
    assert agent.call("GET", f"{PATHS}/run", headers={**asked, "X-Trace": "b"}).forwarded


def call_tool(agent, name, **arguments):
    params = {"name": name, "arguments": arguments}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    return agent.call("POST", "https://names.test/mcp", json=message)


@pytest.mark.parametrize(
    ("name", "tool", "decision"),
    [
        ("get_public_key", "get_public_key", "allow"),
        ("get_private_key", "get_*_key", "escalate"),
        ("get_user", "get_*", "allow"),
        ("get_all", "*_all", "escalate"),
        ("forget_user", "*", "deny"),
    ],
)
def test_the_most_specific_name_wins(agent, name, tool, decision):
    assert call_tool(agent, name).judged == [(tool, decision)]


def test_a_name_whose_when_does_not_hold_falls_to_a_pattern(agent):
    assert call_tool(agent, "query", sql="select 1").judged == [("query", "allow")]
    assert call_tool(agent, "query", sql="drop table a").judged == [("*", "deny")]


def test_a_patterns_call_is_counted_under_it_and_recorded_with_its_name(agent):
    before = agent.sidecar.counter("callward_tool_decisions_total", tool="get_*")
    assert call_tool(agent, "get_weather").records[0]["requested"] == "get_weather"
    wait_until(
        lambda: agent.sidecar.counter("callward_tool_decisions_total", tool="get_*") == before + 1,
        "the count",
    )
    assert agent.sidecar.counter("callward_tool_decisions_total", tool="get_weather") == 0


def test_rules_match_the_real_name_or_the_pattern(agent):
    assert call_tool(agent, "get_salary").reasons == ["rule"]
    assert call_tool(agent, "get_user", raw=True).reasons == ["rule"]
