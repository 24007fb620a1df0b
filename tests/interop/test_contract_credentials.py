"""A credential goes to its own server, and to nobody else."""

import json
from base64 import b64encode, urlsafe_b64encode
from urllib.parse import quote

import pytest

from interop.contracts import DIRECT_WIRES, MCP_WIRES, tool
from interop.contracts.server import Failure, Http, Rpc, running_tool_server
from support.processes import wait_until
from support.sidecar import store_secret

pytest_plugins = ["interop.contracts.fixtures"]

# Its middle survives escaping, and its ends do not.
CORE = "Zq8mVx41TnLw07Kd"
VALUE = f'k/+"{CORE}>?='
CREDENTIALS = {"secret": "api", "key": "token"}
ON_SERVER = {"credentials": CREDENTIALS}
two_wires = pytest.mark.parametrize("wire", ["rest", "json"])


@pytest.fixture(autouse=True)
def _secret(tmp_path):
    store_secret(tmp_path, "api", "token", VALUE)


@pytest.fixture
def agent(start):
    return start(tool("echo"), tool("grant", "grant"), on_server=ON_SERVER)


def test_it_replaces_what_the_agent_sent(agent, server):
    assert agent.call("echo").reason is agent.call("echo", {"Authorization": "Bearer mine"}).reason is None
    assert [one.headers.get_all("Authorization") for one in server.arrivals] == [[f"Bearer {VALUE}"]] * 2


@two_wires
def test_headers_prefixes_and_a_tools_own_credential(start, server, tmp_path):
    store_secret(tmp_path, "admin", "token", "the-admin-token\n")
    agent = start(
        tool("keyed", credentials=CREDENTIALS | {"header": "X-Api-Key"}),
        tool("prefixed", credentials={"secret": "admin", "key": "token", "prefix": "Token "}),
        tool("plain"),
    )
    for name in ("keyed", "prefixed", "plain"):
        agent.call(name)
    sent = [(one.headers["X-Api-Key"], one.headers["Authorization"]) for one in server.arrivals]
    assert sent == [(VALUE, None), (None, "Token the-admin-token"), (None, None)]


@pytest.mark.parametrize("wire", MCP_WIRES)
def test_mcps_own_traffic_has_it(agent, server):
    for method in ("initialize", "tools/list", "ping"):
        agent.ask(method)
    assert [one.headers["Authorization"] for one in server.arrivals] == [f"Bearer {VALUE}"] * 3


@two_wires
def test_it_goes_to_no_other_server_and_with_no_refused_call(start, server):
    with running_tool_server("rest") as other:
        declared = [server.declaration(tool("grant", "grant"), **ON_SERVER), other.declaration(tool("echo"))]
        declared[1]["name"] = "other"
        agent = start(servers=declared)
        assert [agent.call(name).reason for name in ("grant", "unlisted")] == [
            "grants_access",
            "unknown_tool",
        ]
        assert agent.http.post(f"{other.origin}/api/echo").status_code == 200
        assert (server.arrivals, other.arrivals[0].headers["Authorization"]) == ([], None)


@two_wires
def test_it_follows_its_file(agent, server, tmp_path):
    def sent():
        return agent.call("echo").reason or server.arrivals[-1].headers["Authorization"]

    assert sent() == f"Bearer {VALUE}"
    store_secret(tmp_path, "api", "token", "the-second-token")
    wait_until(lambda: sent() == "Bearer the-second-token", "the new value")
    server.answers["echo"] = {"seen": "the-second-token"}
    assert agent.call("echo").data == {"seen": "*" * len("the-second-token")}

    (tmp_path / "state/secrets/api/token").unlink()
    wait_until(lambda: sent() == "credential_unavailable", "the denial")
    assert all(arrival.headers["Authorization"] for arrival in server.arrivals)


@pytest.mark.parametrize("wire", ["rest"])
def test_secrets_can_be_in_another_folder(start, server, tmp_path):
    store_secret(tmp_path / "elsewhere", "api", "token", "from-elsewhere")
    options = ["--secrets-dir", tmp_path / "elsewhere/state/secrets"]
    start(tool("echo"), on_server=ON_SERVER, options=options).call("echo")
    assert server.arrivals[0].headers["Authorization"] == "Bearer from-elsewhere"


@pytest.mark.parametrize("chunk_bytes", [0, 1, 7])
def test_an_echo_is_overwritten_in_each_encoding_and_across_chunks(agent, server, chunk_bytes):
    encoded = {
        "json": VALUE,
        "percent": quote(VALUE, safe=""),
        **{f"base64+{n}": b64encode(f"{'x' * n}{VALUE}!".encode()).decode() for n in range(3)},
        **{f"base64url+{n}": urlsafe_b64encode(f"{'x' * n}{VALUE}!".encode()).decode() for n in range(3)},
    }
    server.answers["echo"], server.chunk_bytes = encoded | {"kept": VALUE[:9]}, chunk_bytes
    told = agent.call("echo")
    assert [name for name in encoded if "*" * 16 not in told.data[name]] == []
    assert told.data["kept"] == VALUE[:9]
    assert CORE not in told.everything


@pytest.mark.parametrize("wire", DIRECT_WIRES)
@pytest.mark.parametrize(("coding", "chunk_bytes"), [("gzip", 0), ("gzip", 5), ("deflate", 0)])
def test_an_echo_in_a_compressed_reply(agent, server, coding, chunk_bytes):
    server.answers["echo"], server.coding, server.chunk_bytes = {"seen": VALUE}, coding, chunk_bytes
    told = agent.call("echo")
    assert set(told.data["seen"]) == {"*"}
    assert CORE not in told.everything


@two_wires
def test_a_reply_in_a_coding_that_cannot_be_read_does_not_get_through(agent, server):
    server.answers["echo"], server.reply_headers = {"seen": VALUE}, {"Content-Encoding": "compress"}
    assert CORE not in agent.call("echo").everything


@pytest.mark.parametrize("wire", ["rest"])
def test_an_echo_deep_in_a_large_download_and_at_its_very_end(agent, server):
    filler = b"\xff\x00" * 6_000_000
    server.answers["echo"] = Http((filler + VALUE.encode()) * 2 + b"k/+", "application/octet-stream")
    assert agent.call("echo").reply.content == (filler + b"*" * len(VALUE)) * 2 + b"k/+"


def test_an_echo_in_headers_and_errors_reaches_no_reply_record_or_metric(agent, server, wire):
    server.reply_headers = {"WWW-Authenticate": f"Bearer {VALUE}", "Location": f"/?t={quote(VALUE, safe='')}"}
    errors = [Failure({"error": f"bad token {VALUE}"})]
    if wire != "sse":
        errors.append(Http(f"<p>{VALUE}</p>".encode(), "text/html", 500))
    if wire != "rest":
        errors.append(Rpc({"error": {"code": -32000, "message": VALUE}}))
    for server.answers["echo"] in errors:
        told = agent.call("echo")
        assert told.reason == "failed"
        assert CORE not in told.everything
        assert told.reply.headers["WWW-Authenticate"].startswith("Bearer ****")

    agent.call("grant")
    agent.outcome(agent.records("echo")[-1])
    written = (agent.sidecar.folder / name for name in ("audit.jsonl", "sidecar.log"))
    assert CORE not in "".join(file.read_text() for file in written) + agent.sidecar.metrics()


def test_an_echo_reaches_no_preview_compensation_or_repeat(start, server, tmp_path):
    server.answers = {"get": {"seen": VALUE}, "add": {"seen": VALUE}}
    agent = start(
        tool("get", "read"),
        tool("pay", irreversible=True, preconditions=[{"name": "it", "tool": "get", "test": "true"}]),
        tool(
            "add",
            idempotency={"window": "1h"},
            compensation={"tool": "pay", "arguments": {"x": "result.seen"}},
        ),
        on_server=ON_SERVER,
    )
    told = [agent.call(name) for name in ("pay", "add", "add")]
    assert [one.reason for one in told] == ["irreversible", None, None]
    assert "****" in json.dumps(agent.outcome(agent.records("add")[0]))
    assert CORE not in "".join(one.everything for one in told)
    start()
    files = [file for file in tmp_path.rglob("*") if file.is_file() and CORE.encode() in file.read_bytes()]
    assert files == [tmp_path / "state/secrets/api/token"]


@two_wires
def test_one_tools_credential_is_overwritten_in_anothers_reply(start, server):
    server.answers["log"] = {"last_request": VALUE}
    agent = start(tool("pay", credentials=CREDENTIALS), tool("log", "read"))
    assert CORE not in agent.call("log").everything


@pytest.mark.parametrize("wire", ["rest"])
def test_what_cannot_have_credentials(start):
    with pytest.raises(RuntimeError, match="credentials"):
        start(tool("echo"), on_server=ON_SERVER | {"url": "https://*.example.com"})
    with pytest.raises(RuntimeError, match="credentials"):
        start(tool("shell", method="GET", upgrade=True), on_server=ON_SERVER)
    with pytest.raises(RuntimeError, match="credentials"):
        start(tool("echo", credentials={"secret": "..", "key": "ca.key"}))


@pytest.mark.parametrize("wire", ["rest"])
def test_a_range_cannot_split_an_echo(start, server):
    agent = start(tool("echo", method="GET"), on_server=ON_SERVER)
    assert agent.rest("GET", "/echo", headers={"Range": "bytes=0-15"}).reason is None
    assert server.arrivals[0].headers["Range"] is None
