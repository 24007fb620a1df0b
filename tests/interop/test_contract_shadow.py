"""In shadow mode credentials, bindings and result shaping apply, and the rest is only recorded."""

from interop.contracts import tool
from support.sidecar import store_secret

pytest_plugins = ["interop.contracts.fixtures"]


def test_what_still_applies(start, server, tmp_path):
    store_secret(tmp_path, "api", "token", "the-real-token")
    server.answers["add"] = {"id": 1, "margin": 3}
    agent = start(
        tool("add", bind={"tenant": "'acme'"}, result={"fields": ["id"]}),
        on_server={"credentials": {"secret": "api", "key": "token"}},
        mode="shadow",
    )
    assert agent.call("add").data == {"id": 1}
    assert agent.call("undeclared").reason is None
    assert server.arguments("add") == [{"tenant": "acme"}]
    assert [arrival.headers["Authorization"] for arrival in server.arrivals] == [
        "Bearer the-real-token",
        None,
    ]

    agent.call("add", tenant="globex")
    assert {"tenant": "globex"} not in server.arguments("add")


def test_what_is_only_recorded(start, server):
    agent = start(
        tool("get", "read"),
        tool("typed", arguments={"required": ["title"]}),
        tool("guarded", preconditions=[{"name": "it", "tool": "get", "test": "false"}]),
        tool("versioned", version="2"),
        tool("scarce"),
        budgets=[{"name": "one", "window": "1h", "tools": ["scarce"], "calls": 1}],
        mode="shadow",
    )
    agent.call("scarce")
    would_be = {
        "typed": "invalid_arguments",
        "guarded": "precondition_failed",
        "versioned": "version_mismatch",
        "scarce": "budget_spent",
    }
    for name, reason in would_be.items():
        assert agent.call(name, {"Callward-Tool-Version": "1"}).reason is None
        shadow = [record for record in agent.records(name) if record["mode"] == "shadow"][-1]
        assert (shadow["decision"], shadow["reason"]) == ("deny", reason)
