"""HTTP libraries, set up by environment variables alone."""

import json
import sys
from pathlib import Path

import pytest

from interop.agent import judged, run_agent
from support.locations import NODE

PEERS = Path(__file__).parent / "http_peers"
CLIENTS = {
    name: [sys.executable, PEERS / "python_client.py", name]
    for name in ("requests", "httpx", "httpx-http2", "aiohttp")
} | {"node-fetch": [NODE, PEERS / "fetch_client.js"]}


def test_python_is_one_that_checks_certificates_strictly():
    assert sys.version_info >= (3, 13)


@pytest.mark.parametrize("client", CLIENTS)
def test_one_session_is_allowed_denied_and_allowed_again(sidecar, origin, base_url, client):
    urls = [f"{base_url}/describe", f"{base_url}/roles", f"{base_url}/describe"]
    first, denied, last = json.loads(run_agent(sidecar, *CLIENTS[client], *urls))

    for status, decision, seen in (first, last):
        assert status == 200
        assert seen["length"] == int(seen["headers"]["content-length"]) > 0
        assert decision == "allow"
    status, decision, problem = denied
    assert (status, decision, problem["decision"]) == (403, "deny", "deny")
    assert all(problem[field] for field in ("reason", "detail", "id"))
    assert "/roles" not in origin.paths_requested()
    assert judged(sidecar) == [("describe", "allow"), ("grant_role", "deny"), ("describe", "allow")]
