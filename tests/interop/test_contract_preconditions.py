"""Preconditions, and the previews that they give an approver."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from interop.contracts import MCP_WIRES, tool
from interop.contracts.server import Failure, Http, Rpc
from support.processes import wait_until

pytest_plugins = ["interop.contracts.fixtures"]

PAID = {"status": "paid", "total": 75}
MESSAGE = "Only a paid invoice can be refunded."
PRECONDITION = {
    "name": "invoice",
    "tool": "get",
    "arguments": {"id": "args.id"},
    "test": "result.status == 'paid'",
    "message": MESSAGE,
}
GET = tool("get", "read")
two_wires = pytest.mark.parametrize("wire", ["rest", "json"])


def refund(**contract):
    return tool("refund", **{"preconditions": [PRECONDITION], **contract})


@pytest.fixture(autouse=True)
def _paid(server):
    server.answers["get"] = PAID


def test_the_read_comes_first_with_the_agents_headers_and_is_recorded(start, server):
    agent = start(GET, refund(bind={"amount": "results.invoice.total"}))
    assert agent.call("refund", {"Authorization": "Bearer mine"}, id="a").data == {"run": 1}
    read, write = server.arrivals
    assert (read.tool, read.arguments, read.headers["Authorization"]) == ("get", {"id": "a"}, "Bearer mine")
    assert write.arguments == {"id": "a", "amount": 75}
    assert [record["tool"] for record in agent.sidecar.decisions()] == ["get", "refund"]

    assert agent.call("refund", id="a", amount=7500).reason == "binding_mismatch"
    assert len(server.calls("refund")) == 1


def test_a_false_test_denies_with_the_message_and_without_the_result(start, server):
    server.answers["get"] = {"status": "disputed"}
    agent = start(GET, refund(irreversible=True))
    told = agent.call("refund", id="a")
    assert told.reason == "precondition_failed"
    assert MESSAGE in told.text
    assert "disputed" not in told.everything
    assert (server.calls("refund"), agent.sidecar.approvals("list")["items"]) == ([], [])
    # Nor may the read's own response stray into the agent's stream.
    assert all(answers.empty() for answers in agent.inbox.values())


@two_wires
def test_every_precondition_must_hold(start, server):
    small = PRECONDITION | {"name": "small", "test": "result.total < 50", "message": "Too large."}
    assert "Too large." in start(GET, refund(preconditions=[PRECONDITION, small])).call("refund", id="a").text
    assert server.calls("refund") == []


@two_wires
def test_a_test_that_cannot_be_evaluated_denies(start, server):
    agent = start(GET, refund())
    assert agent.call("refund").refusal["decision"] == "deny"
    server.answers["get"] = {}
    assert agent.call("refund", id="a").refusal["decision"] == "deny"
    assert server.calls("refund") == []


@two_wires
def test_a_call_that_is_denied_anyway_reads_nothing(start, server):
    assert start(GET, refund(action="grant")).call("refund", id="a").reason == "grants_access"
    assert server.arrivals == []


def test_an_error_or_a_large_result_denies(start, server, wire):
    agent = start(GET, refund())
    answers = [Failure(PAID), PAID | {"padding": "x" * (1 << 20)}]
    if wire != "sse":
        answers += [Http(json.dumps(PAID).encode(), status=status) for status in (302, 500)]
        answers += [Http(json.dumps(PAID).encode(), complete=False)]
    if wire != "rest":
        answers += [Rpc({"error": {"code": -32000, "message": "no"}})]
    for server.answers["get"] in answers:
        assert agent.call("refund", id="a").reason == "precondition_unavailable"
    assert server.calls("refund") == []


def test_no_answer_in_the_read_tools_time_denies(start, server):
    server.answers["get"] = server.behind_gate
    agent = start(tool("get", "read", timeout="100ms"), refund())
    assert agent.call("refund", id="a").reason == "precondition_unavailable"
    assert server.calls("refund") == []


@two_wires
@pytest.mark.parametrize("decision", ["escalate", "deny"])
def test_the_read_must_pass_without_approval(start, server, decision):
    agent = start(GET, refund(), rules=[{"name": "reads", "match": {"tools": ["get"]}, "decision": decision}])
    assert agent.call("refund", id="a").reason == "precondition_unavailable"
    assert (server.arrivals, agent.sidecar.approvals("list")["items"]) == ([], [])


@two_wires
def test_it_must_name_a_read_tool_of_its_server(start):
    for tools in ([refund()], [tool("get", "write"), refund()]):
        with pytest.raises(RuntimeError, match="preconditions"):
            start(*tools)


@pytest.mark.parametrize("wire", MCP_WIRES)
def test_without_structured_content_the_result_is_the_first_text(start, server):
    prose = PRECONDITION | {"test": "result == 'paid'"}
    agent = start(GET, refund(), tool("close", preconditions=[prose]))
    server.answers["get"] = json.dumps(PAID)
    assert agent.call("refund", id="a").reason is None
    server.answers["get"] = "paid"
    assert agent.call("close", id="a").reason is None
    content = [{"type": "text", "text": json.dumps(PAID)}]
    server.answers["get"] = Rpc({"result": {"content": content, "structuredContent": {"status": "open"}}})
    assert agent.call("refund", id="a").reason == "precondition_failed"


@pytest.mark.parametrize("wire", ["rest", "json", "stream"])
def test_the_read_can_come_compressed_and_chunked(start, server):
    server.coding, server.chunk_bytes = "gzip", 3
    assert start(GET, refund()).call("refund", id="a").reason is None


@pytest.mark.parametrize("wire", ["rest"])
def test_arguments_fill_the_path_and_the_query_and_stay_text(start, server):
    get = tool("get", "read", method="GET", path="/get/{id}", bind={"tenant": "'acme'"})
    agent = start(get, refund())
    assert agent.call("refund", id="a b&x=é").reason is None
    assert server.arrivals[0].target == "/api/get/a%20b%26x%3D%C3%A9?tenant=acme"
    for astray in ("..", "../refund", "a?x=1#", ""):
        assert agent.call("refund", id=astray).refusal["decision"] == "deny"
    assert [arrival.tool for arrival in server.arrivals] == ["get", "refund"]


def test_the_approver_sees_the_preview_and_it_is_read_again(start, server):
    agent = start(GET, refund(irreversible=True))
    name = agent.call("refund", id="a").refusal["approval"]
    assert json.loads(agent.sidecar.approvals("show", name)["spec"]["call"]["preview"]) == {"invoice": PAID}
    agent.sidecar.approvals("approve", name)

    server.answers["get"] = {"status": "refunded"}
    assert agent.call("refund", id="a").reason == "precondition_failed"
    server.answers["get"] = PAID
    assert agent.call("refund", id="a").data == {"run": 1}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (PAID, None),
        ({"status": "refunded", "total": 75}, "precondition_failed"),
        (Failure({}), "precondition_unavailable"),
    ],
    ids=["nothing", "refunded", "down"],
)
def test_state_that_changes_while_a_call_is_held(start, server, change, reason):
    agent = start(GET, refund(irreversible=True), approval={"hold": "50s"})
    with ThreadPoolExecutor() as pool:
        held = pool.submit(agent.call, "refund", id="a")
        wait_until(lambda: agent.sidecar.approvals("list")["items"], "the approval")
        server.answers["get"] = change
        agent.sidecar.approvals("approve", agent.sidecar.approvals("list")["items"][0]["name"])
        assert held.result().reason == reason
    assert [arrival.tool for arrival in server.arrivals] == ["get", "get"] + ["refund"] * (reason is None)


@two_wires
def test_an_approval_does_not_cover_a_bound_value_that_changed(start, server):
    agent = start(
        GET, refund(irreversible=True, bind={"amount": "results.invoice.total"}), approval={"hold": "50s"}
    )
    with ThreadPoolExecutor() as pool:
        held = pool.submit(agent.call, "refund", id="a")
        wait_until(lambda: agent.sidecar.approvals("list")["items"], "the approval")
        server.answers["get"] = PAID | {"total": 7500}
        agent.sidecar.approvals("approve", agent.sidecar.approvals("list")["items"][0]["name"])

        def pending():
            return [it for it in agent.sidecar.approvals("list")["items"] if it["phase"] == "Pending"]

        wait_until(pending, "a second approval")
        assert "7500" in pending()[0]["spec"]["call"]["arguments"]
        agent.sidecar.approvals("reject", pending()[0]["name"], "--reason", "Too much.")
        assert held.result().reason == "approval_rejected"
    assert server.calls("refund") == []
