"""What happens around a call that is still in flight, and to ids that are used again."""

import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from interop.contracts import MCP_WIRES, tool
from interop.contracts.server import EVENTS, Http, event
from support.processes import wait_until

pytest_plugins = ["interop.contracts.fixtures"]

SHAPED = tool("get", "read", result={"fields": ["id"]})
CUSTOMER = {"id": 1, "margin": 3}


@pytest.mark.parametrize("wire", ["rest", "json"])
def test_a_call_that_outlasts_its_window_is_not_sent_twice(start, server):
    server.answers["add"] = server.behind_gate
    agent = start(tool("add", idempotency={"window": "50ms"}), tool("ping"))
    with ThreadPoolExecutor() as pool:
        pool.submit(agent.call, "add")
        wait_until(lambda: server.calls("add"), "the call to arrive")
        time.sleep(0.1)
        pool.submit(agent.call, "add")
        for _ in range(10):
            agent.call("ping")
        sent = len(server.calls("add"))
        server.gate.set()
    assert sent == 1


@pytest.mark.parametrize("wire", ["rest", "json"])
def test_large_repeats_that_wait_leave_room_for_the_first_ones_result(start, server):
    result = {"padding": "x" * 150_000}
    server.answers["add"], server.chunk_bytes = lambda _: server.gate.wait() and result, 50_000
    agent = start(tool("add", idempotency={"window": "1h"}), tool("ping"))
    with ThreadPoolExecutor(6) as pool:
        racers = [pool.submit(agent.call, "add", text="x" * 1_000_000) for _ in range(6)]
        wait_until(lambda: server.calls("add"), "the first to arrive")
        for _ in range(10):
            agent.call("ping")
        server.gate.set()
        assert [racer.result().data == result for racer in racers] == [True] * 6
    assert len(server.calls("add")) == 1


@pytest.mark.parametrize("wire", ["json", "stream"])
def test_a_replayed_answer_with_the_same_id_does_not_unshape_a_slow_call(start, server):
    server.answers["get"] = lambda _: server.gate.wait() and CUSTOMER
    server.answers["GET"] = Http(event(json.dumps({"jsonrpc": "2.0", "id": 1, "result": {}})), EVENTS)
    agent = start(SHAPED)
    agent.ids = itertools.repeat(1)
    agent.ask("ping")
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(agent.call, "get")
        wait_until(lambda: server.calls("get"), "the call to arrive")
        agent.http.get(agent.url, headers={"Last-Event-ID": "0"})
        server.gate.set()
        assert "margin" not in slow.result().everything


@pytest.mark.parametrize("wire", MCP_WIRES)
def test_a_client_that_always_uses_the_same_id(start, server):
    server.answers["get"] = CUSTOMER
    agent = start(SHAPED)
    agent.ids = itertools.repeat(1)
    assert [agent.call("get").data for _ in range(20)] == [{"id": 1}] * 20
