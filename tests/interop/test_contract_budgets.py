"""Budgets and loop detection."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from interop.contracts import tool
from support.processes import wait_until

pytest_plugins = ["interop.contracts.fixtures"]

TOOLS = [tool("add"), tool("get", "read"), tool("grant", "grant")]
SPENT = "budget_spent"
two_wires = pytest.mark.parametrize("wire", ["rest", "json"])


def hourly(**limits):
    return [{"name": "hourly", "window": "1h", **limits}]


def reasons(agent, *names):
    return [agent.call(name).reason for name in names]


@pytest.mark.parametrize(
    ("limit", "first", "reason"),
    [("calls", "add", SPENT), ("repeats", "add", "loop_detected"), ("denials", "grant", "too_many_denials")],
)
def test_past_a_limit_the_model_is_told_to_stop_and_for_how_long(start, server, wire, limit, first, reason):
    agent = start(*TOOLS, budgets=hourly(**{limit: 2}))
    reasons(agent, first, first)
    told = agent.call("add")
    assert told.reason == reason
    assert "stop" in told.text.lower()
    assert re.search(r"again (in|after|at) \d", told.text)
    if wire == "rest":
        assert told.reply.status_code == 429
        assert 3000 < int(told.reply.headers["Retry-After"]) <= 3600
    assert len(server.arrivals) == (2 if first == "add" else 0)


@two_wires
def test_only_calls_that_ran_count(start):
    agent = start(*TOOLS, tool("pay", irreversible=True), budgets=hourly(calls=2))
    assert reasons(agent, "grant", "pay", "pay") == ["grants_access", "irreversible", "irreversible"]
    assert reasons(agent, "add", "get", "get") == [None, None, SPENT]


@pytest.mark.parametrize("wire", ["json"])
def test_mcps_own_traffic_is_free_and_a_batch_cannot_overdraw(start, server):
    agent = start(*TOOLS, budgets=hourly(calls=2))
    for _ in range(3):
        agent.catalogue()
    batch = [{"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": {"name": "add"}} for n in range(3)]
    assert [one["result"]["isError"] for one in agent.http.post(agent.url, json=batch).json()] == [True] * 3
    assert reasons(agent, "add", "add", "add") == [None, None, SPENT]
    assert agent.catalogue() == {}


@two_wires
def test_calls_that_race_cannot_overdraw(start, server):
    guarded = tool("add", preconditions=[{"name": "it", "tool": "get", "test": "true"}])
    agent = start(guarded, tool("get", "read"), budgets=hourly(calls=5, tools=["add"]))
    with ThreadPoolExecutor(16) as pool:
        told = list(pool.map(lambda n: agent.call("add", n=n).reason, range(16)))
    assert (told.count(None), told.count(SPENT), len(server.calls("add"))) == (5, 11, 5)


@two_wires
def test_an_approval_does_not_beat_a_budget(start, server):
    agent = start(*TOOLS, tool("pay", irreversible=True), budgets=hourly(calls=1))
    agent.sidecar.approvals("approve", agent.call("pay").refusal["approval"])
    assert reasons(agent, "add", "pay") == [None, SPENT]


@two_wires
def test_calls_per_tool_and_a_budget_for_some_tools(start):
    assert reasons(start(*TOOLS, budgets=hourly(callsPerTool=1)), "add", "add", "get") == [None, SPENT, None]
    agent = start(
        tool("pay_a"), tool("pay_b"), *TOOLS, budgets=hourly(name="payments", tools=["pay_*"], calls=1)
    )
    assert reasons(agent, "add", "pay_a", "pay_b", "add") == [None, None, SPENT, None]


@two_wires
def test_a_new_session_does_not_reset_the_pods_count(start):
    agent = start(*TOOLS, budgets=hourly(calls=3, callsPerSession=2))
    told = [agent.call("add", {"Callward-Session": session}).reason for session in "aaabc"]
    assert told == [None, None, SPENT, None, SPENT]
    with pytest.raises(RuntimeError, match="calls"):
        start(*TOOLS, budgets=hourly(callsPerSession=2))


@two_wires
def test_costs_add_up(start, server):
    agent = start(tool("pay", cost="args.amount"), tool("mail", cost=10), *TOOLS, budgets=hourly(cost=100))
    assert [agent.call("pay", amount=amount).reason for amount in (101, 60, 41, 29.5)] == [
        SPENT,
        None,
        SPENT,
        None,
    ]
    for arguments in ({"amount": -500}, {"amount": "1"}, {}):
        assert agent.call("pay", **arguments).refusal["decision"] == "deny", arguments
    assert reasons(agent, "mail", "mail", "add") == [None, SPENT, None]
    assert server.arguments("pay") == [{"amount": 60}, {"amount": 29.5}]


@two_wires
def test_a_loop_is_the_same_call_even_with_others_between(start):
    agent = start(*TOOLS, budgets=hourly(repeats=2))
    told = [agent.call("get", page=page).reason for page in (1, 2, 1, 3, 1, 2)]
    assert told == [None] * 4 + ["loop_detected", None]


@two_wires
def test_only_denials_in_a_row_count(start):
    agent = start(*TOOLS, budgets=hourly(denials=2))
    assert reasons(agent, "grant", "add", "grant", "add") == ["grants_access", None] * 2
    assert reasons(agent, "grant", "unlisted", "get") == ["grants_access", "unknown_tool", "too_many_denials"]


@two_wires
@pytest.mark.parametrize(("limit", "name"), [("calls", "add"), ("repeats", "add"), ("denials", "grant")])
def test_the_window_closes_even_for_an_agent_that_keeps_trying(start, limit, name):
    agent = start(*TOOLS, budgets=hourly(window="300ms", **{limit: 1}))
    wait_until(lambda: agent.call(name).reason not in (None, "grants_access"), "the limit")
    wait_until(lambda: agent.call("add").reason is None, "the window to close")


@two_wires
def test_counts_survive_a_restart_and_an_edit(start, server):
    assert reasons(start(*TOOLS, budgets=hourly(calls=2)), "add") == [None]
    agent = start(*TOOLS, budgets=hourly(calls=2))
    assert reasons(agent, "add", "add") == [None, SPENT]
    agent.sidecar.enact({"servers": [server.declaration(*TOOLS)], "budgets": hourly(calls=3)})
    assert reasons(agent, "add", "add") == [None, SPENT]


@pytest.mark.parametrize("wire", ["json"])
def test_more_calls_than_are_told_apart_do_not_hide_a_loop(start):
    agent = start(*TOOLS, budgets=hourly(repeats=2))
    assert reasons(agent, "add", "add") == [None, None]
    for batch in range(25):
        calls = [{"name": "get", "arguments": {"page": [batch, n]}} for n in range(100)]
        messages = [
            {"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": p} for n, p in enumerate(calls)
        ]
        assert agent.http.post(agent.url, json=messages).headers["Callward-Decision"] == "allow"
    assert reasons(agent, "add") == ["loop_detected"]
