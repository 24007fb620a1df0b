"""Argument schemas and bound values."""

import json

import pytest

from interop.contracts import MCP_WIRES, tool

pytest_plugins = ["interop.contracts.fixtures"]

SCHEMA = {
    "type": "object",
    "required": ["title"],
    "additionalProperties": False,
    "properties": {
        "title": {"type": "string", "maxLength": 5},
        "owner": {"$ref": "#/$defs/owner"},
        "count": {"type": "integer", "maximum": 9007199254740992},
    },
    "$defs": {"owner": {"type": "object", "properties": {"age": {"type": "integer", "minimum": 0}}}},
}
TENANT = {"tenant": "'acme'"}
rest_only = pytest.mark.parametrize("wire", ["rest"])


def test_a_call_that_does_not_fit_is_told_which_field_and_why(start, server):
    agent = start(tool("add", arguments=SCHEMA))
    misfits = [
        ({}, "title", "required"),
        ({"title": 7}, "title", "string"),
        ({"title": "too long"}, "title", "5"),
        ({"title": "ok", "owner": {"age": -1}}, "age", "minimum"),
        ({"title": "ok", "admin": True}, "admin", "not allowed"),
        ({"title": "ok", "count": "3"}, "count", "integer"),
        ({"title": "ok", "count": 9007199254740993}, "count", "maximum"),
    ]
    for arguments, field, why in misfits:
        told = agent.call("add", **arguments)
        assert told.reason == "invalid_arguments", arguments
        assert field in told.refusal["detail"]
        assert why in told.refusal["detail"]
    assert agent.call("add", title="ok ☃", owner={"age": 3}).reason is None
    assert server.arguments("add") == [{"title": "ok ☃", "owner": {"age": 3}}]


@pytest.mark.parametrize("wire", ["json"])
def test_a_call_without_any_arguments_is_checked_and_bound(start, server):
    agent = start(tool("add", arguments=SCHEMA), tool("list", bind=TENANT))
    assert agent.ask("tools/call", name="add").reason == "invalid_arguments"
    assert agent.ask("tools/call", name="list").reason is None
    assert server.arguments("list") == [{"tenant": "acme"}]


@rest_only
def test_a_remote_reference_is_refused_and_not_fetched(start, server):
    with pytest.raises(RuntimeError, match="arguments"):
        start(tool("add", arguments={"$ref": f"{server.origin}/api/schema"}))
    assert server.arrivals == []


@rest_only
def test_the_schema_covers_body_query_and_the_path_parameters_that_it_names(start, server):
    properties = {
        "id": {"type": "integer"},
        "limit": {"type": "integer", "maximum": 9},
        "note": {"maxLength": 2},
    }
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    agent = start(tool("edit", path="/edit/{shelf}/{id}", arguments=schema))
    for path, options in [
        ("/edit/a/x", {}),
        ("/edit/a/1?limit=10", {}),
        ("/edit/a/1?other=1", {}),
        ("/edit/a/1", {"json": {"note": "long"}}),
        ("/edit/a/1", {"data": {"limit": "many"}}),
    ]:
        assert agent.rest("POST", path, **options).reason == "invalid_arguments", (path, options)
    assert agent.rest(
        "POST", "/edit/a/1", content=b"limit: 99", headers={"Content-Type": "text/yaml"}
    ).refusal
    assert server.arrivals == []
    assert agent.rest("POST", "/edit/a/1?limit=9", json={"note": "ok"}).reason is None
    assert agent.rest("POST", "/edit/a/1", data={"limit": "9"}).reason is None


def test_the_schema_is_checked_after_binding(start):
    schema = {"required": ["tenant"], "properties": {"tenant": {"const": "acme"}}}
    agent = start(
        tool("fits", arguments=schema, bind=TENANT), tool("misfits", arguments=schema, bind={"tenant": "'x'"})
    )
    assert [agent.call(name).reason for name in ("fits", "misfits")] == [None, "invalid_arguments"]


def test_a_bound_value_is_set_and_the_rest_is_left_as_it_was(start, server):
    agent = start(tool("add", bind={"tenant": """'a"c☃'""", "seats": "2 + 3", "tags": "['x']"}))
    own = {"big": 2**70, "nested": {"tenant": "other"}}
    bound = {"tenant": 'a"c☃', "seats": 5, "tags": ["x"]}
    assert agent.call("add", **own).reason is None
    assert agent.call("add", **bound).reason is None
    assert agent.call("add", tenant=None).reason is None
    assert server.arguments("add") == [own | bound, bound, bound]


def test_another_value_or_spelling_is_denied(start, server):
    agent = start(tool("add", bind={"tenant_id": "'acme'"}))
    values = [{"tenant_id": value} for value in ("globex", "ACME", ["acme"], 0)]
    spellings = [{name: "acme"} for name in ("Tenant_ID", "tenantId", "tenant-id")]
    for arguments in (*values, *spellings, {"tenant_id": "acme", "TENANT_ID": "globex"}):
        assert agent.call("add", **arguments).reason == "binding_mismatch", arguments
    assert server.calls("add") == []


def test_a_binding_that_fails_denies(start, server):
    agent = start(tool("add", bind={"tenant": "agent.labels['tenant']"}))
    assert agent.call("add", tenant="acme").refusal["decision"] == "deny"
    assert server.calls("add") == []


def test_rules_approvals_and_records_see_the_bound_value(start):
    rule = {
        "name": "acme",
        "match": {"tools": ["add"]},
        "when": "args.tenant == 'acme'",
        "decision": "escalate",
    }
    agent = start(tool("add", bind=TENANT), rules=[rule])
    told = agent.call("add", title="x")
    assert (told.refusal["decision"], told.reason) == ("escalate", "rule")
    assert agent.records("add")[0]["arguments"] == {"tenant": "acme", "title": "x"}
    assert "acme" in agent.sidecar.approvals("show", told.refusal["approval"])["spec"]["call"]["arguments"]
    assert agent.call("add", title="x", tenant="acme").refusal["approval"] == told.refusal["approval"]


@pytest.mark.parametrize("wire", MCP_WIRES)
def test_the_model_is_not_asked_for_a_bound_value(start, server):
    schema = {"type": "object", "properties": {"tenant": {}, "title": {}}, "required": ["tenant", "title"]}
    server.definitions = [{"name": name, "inputSchema": schema} for name in ("bound", "free")]
    listed = start(tool("bound", bind=TENANT), tool("free")).catalogue()
    assert listed["free"]["inputSchema"] == schema
    assert listed["bound"]["inputSchema"] == schema | {"properties": {"title": {}}, "required": ["title"]}


@rest_only
def test_where_a_rest_binding_goes(start, server):
    tenant = "a&b=c d"
    bind = {"tenant": f"'{tenant}'"}
    agent = start(*(tool(verb.lower(), method=verb, bind=bind) for verb in ("GET", "DELETE", "POST", "PUT")))
    agent.rest("GET", "/get?page=2")
    agent.rest("DELETE", "/delete")
    agent.rest("POST", "/post", data={"page": "2"})
    agent.rest("PUT", "/put", json={})
    get, delete, form, put = server.arrivals
    assert get.arguments == form.arguments == {"page": "2", "tenant": tenant}
    assert (get.body, delete.body, delete.arguments) == (b"", b"", {"tenant": tenant})
    assert (form.target, put.target, json.loads(put.body)) == ("/api/post", "/api/put", {"tenant": tenant})


@rest_only
def test_a_rest_binding_cannot_be_overridden_from_elsewhere(start, server):
    agent = start(tool("add", bind=TENANT), tool("get", method="GET", bind=TENANT))
    attempts = [
        agent.rest("POST", "/add?tenant=globex", json={}),
        agent.rest("POST", "/add", data={"tenant[]": "globex"}),
        agent.rest("POST", "/add", files={"tenant": (None, "globex")}),
        agent.rest("POST", "/add", json=[{"tenant": "globex"}]),
        agent.rest("GET", "/get?tenant=acme&tenant=globex"),
        agent.rest("GET", "/get?%74enant=globex"),
        agent.rest("GET", "/get", json={"tenant": "globex"}),
    ]
    assert [told.refusal.get("decision") for told in attempts] == ["deny"] * len(attempts)
    assert server.arrivals == []


@rest_only
def test_a_path_parameter_is_checked_and_never_set(start, server):
    agent = start(tool("get", method="GET", path="/get/{tenant}", bind=TENANT))
    assert agent.rest("GET", "/get/globex").reason == "binding_mismatch"
    assert agent.rest("GET", "/get/acme?tenant=globex").refusal
    assert agent.rest("GET", "/get/acme").reason is None
    assert [arrival.target for arrival in server.arrivals] == ["/api/get/acme"]


@rest_only
def test_a_graphql_argument_is_checked_and_never_set(start, server):
    graphql = {"protocol": "graphql", "url": f"{server.origin}/api/graphql"}
    agent = start(servers=[server.declaration() | graphql | {"tools": [tool("deals", "read", bind=TENANT)]}])
    queries = ['{ deals(tenant: "globex") { id } }', "{ deals { id } }", '{ deals(tenant: "acme") { id } }']
    told = [agent.call("graphql", query=query) for query in queries]
    assert [one.reply.headers["Callward-Decision"] for one in told] == ["deny", "deny", "allow"]
    assert server.arguments("graphql") == [{"query": queries[-1]}]


def test_the_contracts_of_several_policies_all_apply(start, server):
    server.answers["add"] = {"id": 1, "contact": "ada@example.com", "margin": 3}
    other = tool("add", arguments={"required": ["due"]}, result={"redact": ["pii"]})
    agent = start(
        tool("add", arguments={"required": ["title"]}, bind=TENANT, result={"fields": ["id", "contact"]}),
        more_specs=[{"servers": [server.declaration(other)]}],
    )
    assert agent.call("add", title="x").reason == agent.call("add", due=1).reason == "invalid_arguments"
    assert agent.call("add", title="x", due=1).data == {"id": 1, "contact": "[masked]"}
    assert server.arguments("add") == [{"title": "x", "due": 1, "tenant": "acme"}]


@pytest.mark.parametrize("wire", ["json"])
def test_only_simple_contracts_can_be_part_of_a_batch(start, server):
    beyond = {
        "bind": TENANT,
        "idempotency": {"window": "1m"},
        "timeout": "1m",
        "result": {"fields": ["id"]},
        "preconditions": [{"name": "it", "tool": "simple", "test": "true"}],
        "compensation": {"tool": "simple"},
    }
    simple = tool("simple", "read", arguments={"maxProperties": 0}, version="1", cost=1)
    agent = start(simple, *(tool(name, **{name: value}) for name, value in beyond.items()))

    def batch(second, **arguments):
        calls = [{"name": "simple", "arguments": {}}, {"name": second, "arguments": arguments}]
        messages = [
            {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": p} for n, p in enumerate(calls)
        ]
        return [answer["result"]["isError"] for answer in agent.http.post(agent.url, json=messages).json()]

    for name in beyond:
        assert batch(name) == [True, True], name
    assert batch("simple", extra=1) == [True, True]
    assert server.arrivals == []
    assert batch("simple") == [False, False]
