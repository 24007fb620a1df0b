"""A namespace's contracts are no way round a guardrail's."""

import time

import pytest

from interop.contracts import tool

pytest_plugins = ["interop.contracts.fixtures"]
pytestmark = pytest.mark.parametrize("wire", ["rest", "json"])

GET = tool("get", "read")


def after(read, test="true"):
    return {"preconditions": [{"name": "it", "tool": read, "test": test}]}


def guardrail(server, *tools, **spec):
    return [{"namespaceSelector": {}, "servers": [server.declaration(*tools)], **spec}]


@pytest.mark.parametrize(
    "guarded", [tool("get", "write"), GET | after("check", "false")], ids=["a write", "has a precondition"]
)
def test_a_precondition_cannot_run_what_the_guardrail_would_stop(start, server, guarded):
    check = tool("check", "read")
    agent = start(GET, check, tool("add", **after("get")), more_specs=guardrail(server, guarded, check))
    assert agent.call("add").reason == "precondition_unavailable"
    assert server.calls("get") == server.calls("add") == []


def test_a_preconditions_read_counts_in_a_guardrails_budget_alone(start, server):
    def reads(calls):
        return [{"name": "reads", "window": "1h", "tools": ["get"], "calls": calls}]

    platform = guardrail(server, GET, budgets=reads(2))
    agent = start(GET, tool("add", **after("get")), budgets=reads(1), more_specs=platform)
    assert [agent.call("add").reason for _ in range(3)] == [None, None, "precondition_unavailable"]
    assert len(server.calls("get")) == 2


def test_a_precondition_sees_only_the_fields_that_the_guardrail_keeps(start, server):
    server.answers["get"] = {"id": 1, "margin": 3}
    add = tool("add", **after("get"), bind={"seen": "results.it"})
    platform = guardrail(server, GET | {"result": {"fields": ["id"]}})
    assert start(GET, add, more_specs=platform).call("add").reason is None
    assert server.arguments("add") == [{"seen": {"id": 1}}]


def test_a_guardrails_precondition_holds_whatever_the_namespace_calls_the_read(start, server, wire):
    own = tool("fetch", "read", path="/get") if wire == "rest" else GET
    platform = guardrail(server, GET, tool("add", **after("get", "result.run == 1")))
    agent = start(own, tool("add"), more_specs=platform)
    assert [agent.call("add").reason for _ in range(2)] == [None, "precondition_failed"]


def test_a_short_window_does_not_shorten_a_guardrails(start, server):
    platform = guardrail(server, tool("add", idempotency={"window": "1h"}))
    agent = start(tool("add", idempotency={"window": "1ms"}), more_specs=platform)
    agent.call("add")
    time.sleep(0.05)
    assert agent.call("add").data == {"run": 1}
