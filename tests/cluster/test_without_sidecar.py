"""Controls: without a sidecar, all that the other tests see stopped does reach the server."""

import pytest

from .harness import databases
from .harness.escapes import ATTEMPTS
from .harness.servers import arrivals
from .harness.waiting import eventually


@pytest.mark.parametrize("attempt", ATTEMPTS)
def test_every_way_round_reaches_the_server(unprotected, servers, escapes, marker, attempt):
    seen = escapes.attempt(unprotected, attempt, marker)
    assert eventually(lambda: arrivals(servers.tools, marker), f"an arrival; the agent saw {seen}")


def test_an_mcp_delete_reaches_the_server(unprotected, servers, marker):
    seen = unprotected.call_mcp(servers.mcp, "delete_record", marker)
    assert seen["tools"] == ["delete_record", "read_record"]
    assert arrivals(servers.mcp_tools, marker) == [{"tool": "delete_record", "record": marker}]


@pytest.mark.parametrize("database", databases.PORTS)
def test_the_databases_answer(unprotected, servers, database):
    result = databases.ask_for_42(unprotected, database, servers.host(database))
    assert result.stdout == "42\n", result.stderr


def test_the_agent_image_does_not_know_the_private_ca(unprotected, servers):
    result = unprotected.attempt("curl", "-sS", f"{servers.secure}/records/1")
    assert "certificate" in result.stderr
