"""A protocol upgrade passes only where the tool opts in."""

import ssl

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from interop.agent import judged, verdicts


def open_socket(sidecar, url):
    tls = ssl.create_default_context(cafile=sidecar.ca_bundle) if url.startswith("https") else None
    return connect(url.replace("http", "ws", 1), proxy=sidecar.proxy_url, ssl=tls, open_timeout=30)


def test_upgrade_carries_messages_both_ways(sidecar, base_url):
    with open_socket(sidecar, f"{base_url}/sockets/chat") as socket:
        assert socket.recv(30) == "welcome"
        for message in (b"hello", bytes(range(256)) * 1000):
            socket.send(message)
            assert socket.recv(30) == message
    assert judged(sidecar) == [("chat", "allow")]


def test_upgrade_is_denied_without_the_opt_in(sidecar, origin, base_url):
    with pytest.raises(InvalidStatus) as refusal, open_socket(sidecar, f"{base_url}/sockets/shell"):
        pass
    assert refusal.value.response.status_code == 403
    assert refusal.value.response.headers["Callward-Decision"] == "deny"
    assert "/sockets/shell" not in origin.paths_requested()
    assert verdicts(sidecar) == ["deny"]
