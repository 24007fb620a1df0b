"""`callward import mcp` against each official SDK's server, and the draft behind the sidecar."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from interop.mcp_sdks import SDKS, endpoints_of, revisions_between, running_client, running_server
from support.locations import built_program
from support.processes import bare_environment
from support.sidecar import running_sidecar

ACTIONS = {"drop_database": "delete", "deploy_service": "write", "query_log": "read", "long_report": "write"}


def import_mcp(*arguments, **variables):
    command = [built_program("callward"), "import", "mcp", *arguments]
    return subprocess.run(command, env=bare_environment() | variables, capture_output=True, text=True)


def server_in(result):
    assert result.returncode == 0, result.stderr
    return yaml.safe_load(result.stdout)["spec"]["servers"][0]


@pytest.mark.parametrize("sdk", SDKS)
def test_a_draft_is_the_same_over_every_transport_and_its_pins_hold(sdk, certificates, tmp_path):
    with running_server(sdk, endpoints_of(sdk), certificates, tmp_path) as urls:
        drafts = [server_in(import_mcp(url, SSL_CERT_FILE=certificates.ca)) for url in urls.values()]
        tools = drafts[0]["tools"]
        assert all(draft["tools"] == tools for draft in drafts)
        assert {tool["name"]: tool["action"] for tool in tools}.items() >= ACTIONS.items()
        assert all(tool["pin"] and "folder" in tool["arguments"]["properties"] for tool in tools)

        endpoint, url = next(iter(urls.items()))
        job = {"url": url, "server": sdk, "transport": endpoint.transport, "folder": str(tmp_path)}
        with (
            running_sidecar(tmp_path / "sidecar", {"servers": drafts[:1]}, "production") as sidecar,
            running_client("python", sidecar.agent_environment(), tmp_path) as converse,
        ):
            converse(job | {"revision": revisions_between("python", endpoint)[-1]})
        assert (tmp_path / "query_log").exists()
        assert not (tmp_path / "drop_database").exists()


class Stateless(BaseHTTPRequestHandler):
    """Speaks only the revision without a handshake, wants a token, and lists one tool to a page."""

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        page = int(message["params"].get("cursor", 0))
        result = {"tools": self.server.tools[page : page + 1]}
        if page < len(self.server.tools):
            result["nextCursor"] = str(page + 1)
        status = 200 if self.headers["Mcp-Method"] == message["method"] else 400
        self.send_response_only(status if self.headers["Authorization"] == "Bearer s3cret" else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode())


@pytest.fixture
def stateless():
    with ThreadingHTTPServer(("127.0.0.1", 0), Stateless) as server:
        server.tools = [
            {"name": "tidy", "annotations": {"destructiveHint": True, "readOnlyHint": True}},
            {"name": "delete_all", "annotations": {"readOnlyHint": True, "destructiveHint": False}},
            {"name": "status", "annotations": {"readOnlyHint": True}},
            {"name": "get_lock", "annotations": {"readOnlyHint": False}},
            {"name": "toot", "annotations": {"openWorldHint": True}, "description": '"\n  mode: shadow'},
            {"name": "remote", "inputSchema": {"$ref": "http://127.0.0.1:1/schema"}},
            {"name": "*"},
        ]
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}/mcp"
        server.shutdown()


def test_hints_raise_a_label_and_a_lower_one_is_marked(stateless):
    result = import_mcp(f"{stateless}?key=s3cret", "-H", "Authorization: Bearer s3cret")
    assert {tool["name"]: tool["action"] for tool in server_in(result)["tools"]} == {
        "tidy": "delete",
        "delete_all": "delete",
        "status": "read",
        "get_lock": "write",
        "toot": "external",
        "remote": "write",
    }
    assert "REVIEW: only the server says that it reads" in result.stdout
    assert "REVIEW: its schema is left out" in result.stdout
    assert "s3cret" not in result.stdout


def test_a_server_that_cannot_be_listed_gives_no_draft(stateless):
    result = import_mcp(stateless)
    assert (result.returncode, result.stdout) == (2, "")
    assert "give it a credential with --header" in result.stderr
