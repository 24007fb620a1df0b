"""POST /v1/decide, and the decorator in examples/local_tool.py."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from urllib.error import URLError

import pytest

from interop.apis import decide, direct_session, record_of
from support.locations import REPOSITORY
from support.processes import free_port, wait_until
from support.sidecar import running_sidecar

FILES = [
    {"name": "read_file", "action": "read"},
    {"name": "list_files", "action": "read", "bind": {"root": "'/srv/' + call.environment"}},
    {"name": "write_file", "action": "write"},
    {"name": "delete_file", "action": "delete"},
    {"name": "search", "action": "read"},
]
SPEC = {
    "servers": [
        {"name": "files", "protocol": "local", "dataClass": "internal", "tools": FILES},
        {"name": "notes", "protocol": "local", "dataClass": "restricted", "tools": FILES[-1:]},
        {
            "name": "remote",
            "protocol": "mcp",
            "url": "http://127.0.0.1:1/mcp",
            "dataClass": "public",
            "tools": [{"name": "remote_read", "action": "read"}],
        },
    ],
    "rules": [
        {
            "name": "no-keys",
            "match": {"tools": ["read_file"]},
            "when": "args.path.endsWith('.key')",
            "decision": "deny",
            "message": "Keys stay unread.",
        }
    ],
}


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with running_sidecar(tmp_path_factory.mktemp("local") / "sidecar", SPEC, "production") as running:
        yield running


@pytest.fixture
def runs():
    return []


@pytest.fixture
def guarded_tool(monkeypatch, runs):
    """Makes a decorated function of the given name, which adds its arguments to `runs`."""

    def make(url, name):
        def tool(**arguments):
            runs.append(arguments)
            return "ran"

        tool.__name__ = name
        monkeypatch.setenv("CALLWARD_URL", url)
        return runpy.run_path(REPOSITORY / "examples/local_tool.py")["guarded"](tool)

    return make


def test_an_allowed_tool_runs_with_its_arguments(sidecar, guarded_tool, runs):
    arguments = {"path": "/tmp/☃", "offset": 2**70, "options": {"rate": 0.1, "tags": [None, True]}}
    assert guarded_tool(sidecar.proxy_url, "read_file")(**arguments) == "ran"
    assert runs == [arguments]


def test_a_denied_tool_does_not_run(sidecar, guarded_tool, runs):
    with pytest.raises(PermissionError, match="Keys stay unread"):
        guarded_tool(sidecar.proxy_url, "read_file")(path="/tmp/a.key")
    for name in ("delete_file", "unlisted"):
        with pytest.raises(PermissionError):
            guarded_tool(sidecar.proxy_url, name)(path="/tmp/a")
    assert runs == []


def test_a_bound_value_is_set_and_cannot_be_chosen(sidecar, guarded_tool, runs):
    list_files = guarded_tool(sidecar.proxy_url, "list_files")
    list_files(depth=1)
    with pytest.raises(PermissionError):
        list_files(root="/")
    assert runs == [{"depth": 1, "root": "/srv/production"}]


def test_an_escalated_tool_waits_and_runs_once_approved(tmp_path, guarded_tool, runs):
    spec = {**SPEC, "approval": {"hold": "50s"}}
    with running_sidecar(tmp_path / "sidecar", spec, "production") as sidecar, ThreadPoolExecutor() as pool:
        call = pool.submit(guarded_tool(sidecar.proxy_url, "write_file"), path="/tmp/a")
        wait_until(lambda: call.done() or sidecar.approvals("list")["items"], "an approval")
        assert runs == []
        sidecar.approvals("approve", sidecar.approvals("list")["items"][0]["name"])
        assert call.result() == "ran"
    assert runs == [{"path": "/tmp/a"}]


def test_no_tool_runs_without_a_sidecar(guarded_tool, runs):
    with pytest.raises(URLError):
        guarded_tool(f"http://127.0.0.1:{free_port()}", "read_file")(path="/tmp/a")
    assert runs == []


def test_the_reply_names_its_record(sidecar):
    reply = decide(sidecar, "read_file", {"path": "/tmp/a"})
    record = record_of(sidecar, reply)
    assert reply.json() == {"decision": "allow", "id": record["id"], "arguments": {"path": "/tmp/a"}}
    assert (record["server"], record["tool"]) == ("files", "read_file")


def test_an_approval_is_good_for_one_call_with_those_arguments(sidecar):
    pending = decide(sidecar, "write_file", {"path": "/tmp/b"})
    assert (pending.status_code, pending.json()["decision"]) == (403, "escalate")
    sidecar.approvals("approve", pending.json()["approval"])
    statuses = [decide(sidecar, "write_file", {"path": f"/tmp/{name}"}).status_code for name in "cbb"]
    assert statuses == [403, 200, 403]


def test_a_tool_of_two_servers_needs_the_servers_name(sidecar):
    assert not decide(sidecar, "search", {}).ok
    assert decide(sidecar, "search", {}, server="files").json()["decision"] == "allow"
    assert decide(sidecar, "search", {}, server="notes").json()["decision"] == "audit"
    assert decide(sidecar, "read_file", {"path": "/tmp/a"}, server="notes").json()["reason"] == "unknown_tool"


def test_only_local_tools_are_decided(sidecar):
    assert decide(sidecar, "remote_read", {}).json()["reason"] == "unknown_tool"
    assert not decide(sidecar, "remote_read", {}, server="remote").ok


@pytest.mark.parametrize(
    "body",
    [
        "",
        "[]",
        '{"arguments": {}}',
        '{"tool": "list_files", "arguments": [1]}',
        '{"tool": "delete_file", "tool": "list_files"}',
        '{"tool": "delete_file", "action": "read"}',
        '{"tool": "list_files", "argumnets": {"root": "/"}}',
    ],
)
def test_a_question_of_another_shape_is_malformed(sidecar, body):
    with direct_session() as session:
        reply = session.post(
            f"{sidecar.proxy_url}/v1/decide", body, headers={"Content-Type": "application/json"}
        )
    assert (reply.status_code, reply.json()["reason"]) == (400, "malformed_request")
