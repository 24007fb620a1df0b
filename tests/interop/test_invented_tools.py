"""Names that an agent makes up add no metric series."""

import http.client
import json
import os
from contextlib import closing

import pytest

from support.processes import free_port
from support.sidecar import running_sidecar

# The debug build would need minutes for the million.
NAMES = 1_000_000 if os.environ.get("CALLWARD_PROFILE") == "release" else 20_000
BATCH = 100
# Every call is denied, so nothing listens there.
SERVER = f"http://127.0.0.1:{free_port()}"


@pytest.fixture
def sidecar(tmp_path):
    servers = [
        {
            "name": "mcp",
            "protocol": "mcp",
            "url": f"{SERVER}/mcp",
            "tools": [{"name": "drop", "action": "delete"}],
        },
        {
            "name": "rest",
            "protocol": "http",
            "url": f"{SERVER}/rest",
            "tools": [{"name": "remove", "method": "DELETE", "path": "/{id}"}],
        },
    ]
    # A million records would fill most of a gigabyte.
    (tmp_path / "audit.jsonl").symlink_to(os.devnull)
    spec = {"servers": [server | {"dataClass": "internal"} for server in servers]}
    with running_sidecar(tmp_path, spec, "production") as running:
        yield running


def series(sidecar):
    with closing(http.client.HTTPConnection("127.0.0.1", sidecar.admin_port, timeout=60)) as admin:
        admin.request("GET", "/metrics")
        return {line.rpartition(" ")[0] for line in admin.getresponse().read().decode().splitlines()}


def invent(sidecar, numbers):
    """Calls an MCP tool named after each number, and with each batch a new path and a new record."""
    with closing(http.client.HTTPConnection("127.0.0.1", sidecar.port, timeout=60)) as proxy:

        def send(method, path, body=None):
            proxy.request(method, SERVER + path, body, {"content-type": "application/json"} if body else {})
            reply = proxy.getresponse()
            reply.read()
            assert reply.getheader("Callward-Decision") == "deny"

        for first in numbers[::BATCH]:
            calls = [
                {"jsonrpc": "2.0", "id": it, "method": "tools/call", "params": {"name": f"invented_{it}"}}
                for it in range(first, first + BATCH)
            ]
            send("POST", "/mcp", json.dumps(calls))
            send("GET", f"/rest/invented/{first}")
            send("DELETE", f"/rest/invented-{first}")


def test_invented_names_add_no_series(sidecar):
    invent(sidecar, range(BATCH))
    known = series(sidecar)
    invent(sidecar, range(BATCH, NAMES))

    assert series(sidecar) == known
    assert not [name for name in known if "invented" in name]
    assert sidecar.counter("callward_tool_decisions_total", server="mcp", tool="unknown") == NAMES
    assert sidecar.counter("callward_tool_decisions_total", tool="remove") == NAMES // BATCH
