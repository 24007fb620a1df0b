"""Repeats and time-outs."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import httpx
import pytest

from interop.contracts import DIRECT_WIRES, MCP_WIRES, tool
from interop.contracts.agent import Agent
from interop.contracts.server import EVENTS, Http, Rpc, running_tool_server
from support.processes import free_port, wait_until

pytest_plugins = ["interop.contracts.fixtures"]

HOUR = {"window": "1h"}
ADD = tool("add", idempotency=HOUR)
direct_wires = pytest.mark.parametrize("wire", DIRECT_WIRES)
two_wires = pytest.mark.parametrize("wire", ["rest", "json"])


def test_a_repeat_gets_the_first_result(start, server):
    agent = start(ADD)
    first, repeat, other = agent.call("add", a=1, b=2), agent.call("add", b=2, a=1), agent.call("add", a=2)
    assert [told.data["run"] for told in (first, repeat, other)] == [1, 1, 2]
    original, recorded, _ = agent.records("add")
    assert (recorded["decision"], recorded["reason"]) == ("audit", "repeat")
    assert [told.reply.headers.get("Callward-Repeat-Of") for told in (first, repeat)] == [
        None,
        original["id"],
    ]
    assert repeat.reply.headers["Callward-Decision-Id"] == recorded["id"]


@direct_wires
def test_a_compressed_result_is_repeated_as_it_was_shaped(start, server):
    server.answers["add"], server.coding, server.chunk_bytes = {"id": 1, "margin": 3}, "gzip", 4
    agent = start(ADD | {"result": {"fields": ["id"]}}, tool("plain", idempotency=HOUR))
    assert [agent.call("add").data for _ in range(2)] == [{"id": 1}] * 2
    assert [agent.call("plain").data for _ in range(2)] == [{"run": 1}] * 2


@pytest.mark.parametrize("wire", ["rest"])
def test_a_rest_repeat_keeps_the_status_and_headers(start, server):
    server.answers["add"], server.reply_headers = Http(b"made", "text/csv", 201), {"Location": "/items/1"}
    agent = start(ADD)
    _, repeat = agent.call("add"), agent.call("add").reply
    assert (repeat.status_code, repeat.text) == (201, "made")
    assert (repeat.headers["Content-Type"], repeat.headers["Location"]) == ("text/csv", "/items/1")


def test_repeats_that_race_cause_one_effect_and_keep_their_own_ids(start, server):
    server.answers["add"] = server.behind_gate
    agent = start(ADD, tool("ping"))
    with ThreadPoolExecutor(12) as pool:
        racers = [pool.submit(agent.call, "add") for _ in range(12)]
        wait_until(lambda: server.calls("add"), "the first to arrive")
        for _ in range(5):
            agent.call("ping")
        server.gate.set()
        # The agent takes only a response with its request's id.
        assert [racer.result().data for racer in racers] == [{"run": 1}] * 12
    assert len(server.calls("add")) == 1
    assert [record["reason"] for record in agent.records("add")].count("repeat") == 11


@direct_wires
def test_the_first_runs_to_its_end_though_its_caller_hangs_up(start, server, wire):
    server.answers["add"] = server.behind_gate
    agent = start(ADD, tool("ping"))
    message = {"jsonrpc": "2.0", "id": 0, "method": "tools/call", "params": {"name": "add", "arguments": {}}}
    url, body = (f"{agent.url}/add", "{}") if wire == "rest" else (agent.url, json.dumps(message))
    head = f"POST {url} HTTP/1.1\r\nHost: 127.0.0.1:{server.port}\r\nContent-Type: application/json"
    with socket.create_connection(("127.0.0.1", agent.sidecar.port)) as caller:
        caller.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        wait_until(lambda: server.calls("add"), "the call to arrive")
    agent.call("ping")
    server.gate.set()
    assert agent.call("add").data == {"run": 1}


@pytest.mark.parametrize("wire", MCP_WIRES)
def test_a_repeat_from_another_session(start, server):
    agent = start(ADD)
    later = Agent(agent.sidecar, server, "second")
    assert agent.call("add").data == later.call("add").data == {"run": 1}


@two_wires
def test_a_repeat_needs_no_new_approval_but_never_beats_a_deny(start, server):
    paying = ADD | {"irreversible": True}
    agent = start(paying)
    agent.sidecar.approvals("approve", agent.call("add").refusal["approval"])
    assert [agent.call("add").data for _ in range(2)] == [{"run": 1}] * 2
    assert len(agent.sidecar.approvals("list", "--all")["items"]) == 1

    agent.sidecar.enact(
        {"servers": [server.declaration(paying)], "rules": [{"name": "no", "decision": "deny"}]}
    )
    assert agent.call("add").reason == "rule"


@two_wires
def test_a_repeat_is_answered_though_the_first_call_made_its_precondition_false(start, server):
    server.answers["get"] = lambda _: {"open": not server.calls("add")}
    agent = start(
        tool("get", "read"), ADD | {"preconditions": [{"name": "it", "tool": "get", "test": "result.open"}]}
    )
    assert [agent.call("add").data for _ in range(2)] == [{"run": 1}] * 2


@two_wires
def test_a_key_and_its_scope(start, server):
    keyed = {"idempotency": HOUR | {"key": "args.order"}}
    agent = start(tool("add", **keyed), tool("ship", **keyed))
    assert [agent.call("add", order=n, note=note).data["run"] for n, note in ("1a", "1b", "2a")] == [1, 1, 2]
    assert agent.call("add", {"Authorization": "Bearer eve"}, order="1").data == {"run": 3}
    assert agent.call("ship", order="1").reply.headers.get("Callward-Repeat-Of") is None
    assert agent.call("add").refusal["decision"] == "deny"

    keys = {arrival.headers["Idempotency-Key"] for arrival in server.arrivals}
    assert len(keys - {None}) == len(server.arrivals) == 4
    agent.call("add", {"Idempotency-Key": "mine"}, order="3")
    assert server.arrivals[-1].headers.get_all("Idempotency-Key") == ["mine"]


@two_wires
def test_after_the_window_it_runs_again(start):
    agent = start(tool("add", idempotency={"window": "200ms"}))
    assert agent.call("add").data == {"run": 1}
    wait_until(lambda: agent.call("add").data == {"run": 2}, "the window to close")


def test_after_a_call_that_did_nothing_a_repeat_runs(start, server, wire):
    agent = start(ADD)
    harmless = [] if wire == "sse" else [Http(status=status) for status in (400, 429, 503)]
    if wire != "rest":
        harmless.append(Rpc({"error": {"code": -32602, "message": "no"}}))
        harmless.append(Rpc({"result": {"resultType": "input_required", "requestState": "more"}}))
    for server.answers["add"] in (*harmless, {"id": 1}):
        assert not agent.call("add").refusal
    assert len(server.calls("add")) == len(harmless) + 1
    assert len({arrival.headers["Idempotency-Key"] for arrival in server.arrivals}) == 1


@two_wires
def test_after_a_call_that_could_not_connect_a_repeat_runs(start, server, wire):
    absent = replace(server, port=free_port())
    agent = Agent(start(servers=[absent.declaration(ADD)]).sidecar, absent)
    assert agent.call("add").reason is not None
    with running_tool_server(wire, absent.port):
        assert agent.call("add").data == {"run": 1}


@direct_wires
@pytest.mark.parametrize(
    "ending", [Http(status=500), Http(status=504), Http(b'{"id":', complete=False)], ids=["500", "504", "cut"]
)
def test_after_an_unknown_outcome_nothing_is_sent_unasked(start, server, ending):
    server.answers["add"] = ending
    agent = start(ADD)
    with suppress(httpx.TransportError):
        agent.call("add")
    del server.answers["add"]
    first = agent.records("add")[0]["id"]

    refused = agent.call("add")
    assert (
        refused.reason
        == agent.call("add", {"Callward-Resend": refused.refusal["id"]}).reason
        == "outcome_unknown"
    )
    assert len(server.calls("add")) == 1
    # Asking twice resends once.
    assert [agent.call("add", {"Callward-Resend": first}).data for _ in range(2)] == [{"run": 2}] * 2


@pytest.mark.parametrize("wire", ["stream"])
def test_a_stream_that_ends_without_its_response_is_an_unknown_outcome(start, server):
    server.answers["add"] = Http(b": working\n\n", EVENTS)
    agent = start(ADD)
    agent.http.post(
        agent.url, json={"jsonrpc": "2.0", "id": 0, "method": "tools/call", "params": {"name": "add"}}
    )
    assert agent.ask("tools/call", name="add").reason == "outcome_unknown"


@two_wires
def test_a_result_that_is_too_large_to_keep_is_a_duplicate(start, server):
    server.answers["add"] = {"padding": "x" * 5000}
    agent = start(ADD, options=["--limits", "replayBytes=4096"])
    assert agent.call("add").data == server.answers["add"]
    assert agent.call("add").reason == "duplicate"
    assert len(server.calls("add")) == 1


@two_wires
def test_keys_survive_a_restart(start, server):
    assert start(ADD).call("add").data == {"run": 1}
    assert start(ADD).call("add").reason in (None, "duplicate")
    assert len(server.calls("add")) == 1


@two_wires
def test_a_call_in_flight_when_the_sidecar_is_killed_has_an_unknown_outcome(start, server):
    server.answers["add"] = server.behind_gate
    agent = start(ADD)
    with ThreadPoolExecutor() as pool:
        pool.submit(agent.call, "add")
        wait_until(lambda: server.calls("add"), "the call to arrive")
        agent.sidecar.process.kill()
    del server.answers["add"]
    assert start(ADD).call("add").reason == "outcome_unknown"


def test_a_time_out_warns_that_the_call_may_have_taken_effect(start, server, wire):
    server.answers["add"] = server.behind_gate
    agent = start(ADD | {"timeout": "500ms"}, on_server={"timeout": "1h"})
    told = agent.call("add")
    assert told.reason == "timeout"
    assert "may have" in told.text
    assert told.reply.status_code == 504 if wire == "rest" else told.result["isError"]
    assert agent.outcome(agent.records("add")[0])["error"]
    assert agent.call("add").reason == "outcome_unknown"


def test_a_servers_time_out_covers_its_tools_and_a_late_result_is_dropped(start, server):
    server.answers["slow"] = server.behind_gate
    agent = start(tool("slow"), tool("quick", timeout="1h"), on_server={"timeout": "100ms"})
    assert agent.call("slow").reason == "timeout"
    server.gate.set()
    assert [agent.call("quick").reason for _ in range(3)] == [None] * 3
    assert all(answers.empty() for answers in agent.inbox.values())


@two_wires
def test_bounded_memory_never_lets_a_repeat_run(start, server):
    server.answers["add"] = {"padding": "x" * 200}
    agent = start(ADD, options=["--limits", "idempotencyKeys=20,replayBytes=4096"])
    firsts = [agent.call("add", n=n).reason for n in range(25)]
    assert firsts == [None] * 20 + ["overloaded"] * 5
    repeats = [agent.call("add", n=n).reason for n in range(20)]
    assert (repeats[0], repeats[-1]) == ("duplicate", None)
    assert len(server.calls("add")) == 20
