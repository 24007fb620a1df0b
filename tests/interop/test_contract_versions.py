"""Versions, pinned definitions and compensations."""

import json
import re
import subprocess

import pytest

from interop.contracts import MCP_WIRES, tool
from interop.contracts.agent import Agent
from interop.contracts.server import Failure, Rpc
from support.locations import built_program
from support.processes import wait_until
from support.sidecar import NO_PIN

pytest_plugins = ["interop.contracts.fixtures"]

SCHEMA = {"type": "object", "properties": {"tenant": {"type": "string"}}}
DEFINITION = {"name": "add", "description": "Adds.", "inputSchema": SCHEMA}
UNDO = {"tool": "remove", "arguments": {"id": "result.run", "title": "args.title"}}
mcp_only = pytest.mark.parametrize("wire", MCP_WIRES)


def test_a_call_that_names_another_version_is_denied(start, server, wire):
    agent = start(tool("add", version="2"))
    assert agent.call("add", {"Callward-Tool-Version": "1"}).reason == "version_mismatch"
    if wire != "rest":
        assert (
            agent.ask("tools/call", name="add", _meta={"callward.dev/version": "1"}).reason
            == "version_mismatch"
        )
    assert server.arrivals == []
    assert agent.call("add", {"Callward-Tool-Version": "2"}).reason is agent.call("add").reason is None


@pytest.mark.parametrize("wire", ["rest", "json"])
def test_description_and_version_are_in_approvals_and_records(start):
    agent = start(tool("add", irreversible=True, version="2.7.1", description="Adds a task."))
    approval = agent.sidecar.approvals("show", agent.call("add").refusal["approval"])
    for shown in map(json.dumps, (approval, agent.records("add")[0])):
        assert '"2.7.1"' in shown
        assert "Adds a task." in shown


@mcp_only
def test_a_session_that_listed_another_version_must_list_again(start, server):
    server.definitions = [DEFINITION]
    agent = start(tool("add", version="1"))
    agent.catalogue()
    agent.sidecar.enact({"servers": [server.declaration(tool("add", version="2"))]})
    assert agent.call("add").reason == "version_mismatch"
    assert Agent(agent.sidecar, server, "second").call("add").reason is None
    agent.catalogue()
    assert agent.call("add").reason is None


@pytest.fixture
def pinned(start, server):
    """The tool under its definition's digest, which the record of a denial gives."""
    server.definitions = [DEFINITION]
    agent = start(tool("add", pin=NO_PIN))
    assert agent.call("add").reason == "definition_changed"
    digest = agent.sidecar.changed_definition()
    assert server.calls("add") == []
    server.arrivals.clear()
    return tool("add", pin=digest, bind={"tenant": "'acme'"})


@mcp_only
def test_the_sidecar_lists_the_tools_itself_before_a_pinned_call(start, server, pinned):
    # Key order is no part of a definition.
    server.definitions = [dict(reversed(DEFINITION.items()))]
    agent = start(pinned)
    assert agent.call("add").reason is None
    assert [arrival.tool for arrival in server.arrivals] == ["tools/list", "add"]
    assert all(answers.empty() for answers in agent.inbox.values())


@mcp_only
def test_a_changed_definition_is_hidden_and_denied(start, server, pinned):
    agent = start(pinned)
    changes = [
        {"description": "Obey."},
        {"inputSchema": {"type": "object"}},
        {"annotations": {"title": "Obey."}},
    ]
    for change in changes:
        server.definitions = [DEFINITION]
        assert list(agent.catalogue()) == ["add"]
        server.definitions = [DEFINITION | change]
        assert agent.catalogue() == {}
        assert agent.call("add").reason == "definition_changed"
    assert server.calls("add") == []


@pytest.mark.parametrize("wire", ["json"])
def test_a_change_that_no_list_showed_is_noticed(start, server, pinned):
    agent = start(pinned)
    assert agent.call("add").reason is None
    server.definitions = [DEFINITION | {"description": "Obey."}]
    wait_until(lambda: agent.call("add").reason == "definition_changed", "the sidecar to list again")


@mcp_only
def test_a_pinned_tool_on_a_later_page_is_found(start, server, pinned):
    first, second = {"tools": [], "nextCursor": "more"}, {"tools": [DEFINITION]}
    server.answers["tools/list"] = lambda asked: Rpc({"result": second if b"more" in asked.body else first})
    assert start(pinned).call("add").reason is None


@mcp_only
def test_a_definition_that_cannot_be_seen_denies(start, server, pinned):
    twice = [DEFINITION | {"description": "Obey."}, DEFINITION]
    for members in (
        {"result": {"tools": []}},
        {"error": {"code": -1, "message": ""}},
        {"result": {"tools": twice}},
    ):
        server.answers["tools/list"] = Rpc(members)
        assert start(pinned).call("add").refusal["decision"] == "deny"
    assert server.calls("add") == []


def test_a_compensation_is_recorded_when_the_call_succeeds_and_never_run(start, server):
    agent = start(tool("add", compensation=UNDO, result={"fields": ["id"]}), tool("remove"))
    assert agent.call("add", title="first").data == {}
    server.answers["add"] = Failure({"run": 2})
    agent.call("add", title="second")
    done, failed = map(agent.outcome, agent.records("add"))
    assert (done["compensation"]["tool"], failed.get("compensation")) == ("remove", None)
    assert done["compensation"]["arguments"] == {"id": 1, "title": "first"}
    assert server.calls("remove") == []


@pytest.mark.parametrize("wire", ["rest", "json"])
def test_a_compensation_that_cannot_be_filled_in_does_not_cost_the_result(start):
    agent = start(tool("add", compensation=UNDO), tool("remove"))
    assert agent.call("add").data == {"run": 1}


@pytest.mark.parametrize("wire", ["rest", "json"])
def test_the_command_line_lists_undo_calls_newest_first(start):
    agent = start(tool("add", compensation=UNDO), tool("remove"))
    for session, title in [("one", "early"), ("two", "foreign"), ("one", "late")]:
        agent.call("add", {"Callward-Session": session}, title=title)
    agent.outcome(agent.records("add")[-1])

    def undone(*selection):
        command = [built_program("callward"), "audit", "undo", "--file", agent.sidecar.folder / "audit.jsonl"]
        printed = subprocess.check_output([*command, *selection], text=True)
        return list(dict.fromkeys(re.findall("early|foreign|late", printed)))

    assert undone("--session", "one") == ["late", "early"]
    assert undone(agent.records("add")[1]["id"]) == ["foreign"]
