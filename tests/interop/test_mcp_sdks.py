"""Each official SDK as a client of each as a server, over every revision and transport they share."""

from contextlib import ExitStack

import pytest

from interop.mcp_sdks import (
    SDKS,
    STATELESS_REVISION,
    endpoints_of,
    revisions_between,
    running_client,
    running_server,
)
from support.sidecar import running_sidecar

# In production a read is allowed, a write escalated and a delete denied.
TOOLS = [
    {"name": "query_log", "action": "read"},
    {"name": "long_report", "action": "read"},
    {"name": "deploy_service", "action": "write"},
    {"name": "drop_database", "action": "delete"},
]
REFUSALS = {"drop_database": "deny", "deploy_service": "escalate", "undeclared_tool": "deny"}
CASES = [
    pytest.param(client, endpoint, revision, id=f"{client}_to_{endpoint.name}_{revision}")
    for client in SDKS
    for server in SDKS
    for endpoint in endpoints_of(server)
    for revision in revisions_between(client, endpoint)
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("mcp")


@pytest.fixture(scope="module")
def urls(folder, certificates):
    with ExitStack() as stack:
        found = {}
        for sdk in SDKS:
            found |= stack.enter_context(running_server(sdk, endpoints_of(sdk), certificates, folder))
        yield found


@pytest.fixture(scope="module")
def sidecar(folder, urls, certificates):
    servers = [
        {"name": endpoint.name, "protocol": "mcp", "url": url, "dataClass": "internal", "tools": TOOLS}
        | ({"tls": {"ca": certificates.ca.read_text()}} if endpoint.scheme == "https" else {})
        for endpoint, url in urls.items()
    ]
    # Every conversation leaves an approval that nobody answers.
    options = ["--limits", "pendingApprovals=1000"]
    with running_sidecar(folder / "sidecar", {"servers": servers}, "production", options=options) as running:
        yield running


@pytest.fixture(scope="module")
def clients(folder, sidecar):
    with ExitStack() as stack:
        env = sidecar.agent_environment()
        yield {sdk: stack.enter_context(running_client(sdk, env, folder)) for sdk in SDKS}


@pytest.mark.parametrize(("client", "endpoint", "revision"), CASES)
def test_conversation(clients, urls, sidecar, tmp_path, client, endpoint, revision):
    job = {"url": urls[endpoint], "server": endpoint.sdk, "transport": endpoint.transport}
    report = clients[client](job | {"revision": revision, "folder": str(tmp_path)})

    assert report["revision"] == revision
    assert report["query_log"]["content"][0]["text"] == "query_log ran ☃"
    assert report["query_log"]["structuredContent"] == {"result": "query_log ran ☃"}
    assert report["resource"]["contents"][0]["text"] == "Be careful."
    # A JSON reply has no room for notifications.
    if endpoint.transport != "json":
        assert report["long_report"]["content"][0]["text"] == "seen"

    assert {file.name for file in tmp_path.iterdir()} - {"progress_seen"} == {"query_log"}
    assert {tool["name"] for tool in report["list"]["tools"]} == {
        "query_log",
        "long_report",
        "deploy_service",
    }
    if revision == STATELESS_REVISION:
        assert report["list"]["cacheScope"] == "private"

    records = {record["id"]: record for record in sidecar.decisions()}
    for tool, decision in REFUSALS.items():
        told = report[tool]["_meta"]["callward.dev/decision"]
        assert report[tool]["isError"] is True
        assert report[tool]["content"][0]["text"]
        assert told["decision"] == decision
        record = records[told["id"]]
        assert (record["server"], record["decision"]) == (endpoint.name, decision)
        assert record["reason"] == told["reason"]
