"""Contracts between the official SDKs, which check each result against its tool's output schema."""

import asyncio
import json
import os
import re
import sys
from contextlib import ExitStack
from unittest import mock

import pytest

from interop.contracts import tool
from interop.mcp_peers.python_client import connect
from interop.mcp_peers.python_shared import on_the_wire
from interop.mcp_sdks import Endpoint, revisions_between, running_client, running_server
from support.locations import TESTS
from support.processes import free_port, is_listening, serving
from support.sidecar import NO_PIN, running_sidecar, store_secret

TOKEN = "the-servers-own-token"
PYTHON = [Endpoint("python", transport, "http") for transport in ("json", "stream", "sse")]
TYPESCRIPT = [Endpoint("typescript", transport, "http") for transport in ("json", "stream")]
CASES = [
    pytest.param(client, endpoint, revision, id=f"{client}_to_{endpoint.name}_{revision}")
    for client in ("python", "typescript", "typescript-v1")
    for endpoint in PYTHON + TYPESCRIPT
    for revision in revisions_between(client, endpoint)[-2:]
]


def contracts(pin):
    shaping = {"fields": ["id", "email", "ssn", "owner.name"], "redact": ["pii"], "untrusted": True}
    exists = {"name": "it", "tool": "get_customer", "arguments": {"id": "args.customer"}}
    return [
        tool("get_customer", "read", result=shaping),
        tool("get_note", "read", result={"redact": ["pii"], "untrusted": True}),
        tool("echo_token", "read"),
        tool("hang", "read", timeout="50ms"),
        tool(
            "create_task",
            arguments={"properties": {"customer": {"maxLength": 5}}},
            bind={"tenant": "'acme'"},
            preconditions=[exists | {"test": "result.id == 'ada'"}],
            idempotency={"window": "1h"},
            pin=pin,
            taintExempt=True,
        ),
    ]


def policy(urls, pins):
    common = {"protocol": "mcp", "dataClass": "public", "credentials": {"secret": "api", "key": "token"}}
    return {
        "servers": [
            {"name": endpoint.name, "url": url, "tools": contracts(pins.get(endpoint.sdk, NO_PIN)), **common}
            for endpoint, url in urls.items()
        ]
    }


def python_agent(sidecar, job):
    """The counterpart of mcp_peers/typescript_client_contract.js."""

    async def converse():
        async with asyncio.timeout(60), connect(job) as session:
            report = on_the_wire(await session.list_tools()) | {"rounds": []}
            for calls in job["rounds"]:
                results = await asyncio.gather(*(session.call_tool(**call) for call in calls))
                report["rounds"].append(list(map(on_the_wire, results)))
            return report

    with mock.patch.dict(os.environ, sidecar.agent_environment(), clear=True):
        return asyncio.run(converse())


def job_for(urls, endpoint, revision, *rounds):
    about = {"url": urls[endpoint], "server": endpoint.sdk, "transport": endpoint.transport}
    return about | {"revision": revision, "rounds": rounds}


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contracts")
    store_secret(folder, "api", "token", TOKEN)
    return folder


@pytest.fixture(scope="module")
def urls(folder, certificates):
    ports = {endpoint: free_port() for endpoint in PYTHON}
    plan = {"endpoints": [{"port": ports[one], "transport": one.transport, "tls": False} for one in PYTHON]}
    command = [sys.executable, "-m", "interop.mcp_peers.python_server_contract", json.dumps(plan)]
    with ExitStack() as stack:
        found = stack.enter_context(running_server("typescript-contract", TYPESCRIPT, certificates, folder))
        log, env = folder / "python-server.log", {"PYTHONPATH": str(TESTS)}
        server = stack.enter_context(
            serving(command, log, lambda: all(map(is_listening, ports.values())), env)
        )
        # Asked politely, it would wait for the calls that hang.
        stack.callback(server.kill)
        yield found | {endpoint: endpoint.url(port) for endpoint, port in ports.items()}


@pytest.fixture(scope="module")
def sidecar(folder, urls):
    """Each SDK's definition is pinned once, from a denial's record, for all revisions and transports."""
    with running_sidecar(folder, policy(urls, {}), "staging") as running:
        pins = {}
        for endpoint in (PYTHON[0], TYPESCRIPT[0]):
            attempt = call("create_task", folder=str(folder), customer="ada")
            python_agent(running, job_for(urls, endpoint, "2025-11-25", [attempt]))
            pins[endpoint.sdk] = running.changed_definition()
        running.enact(policy(urls, pins))
        yield running
        running.process.kill()


@pytest.fixture(scope="module")
def typescript_agent(folder, sidecar):
    with running_client("typescript-contract", sidecar.agent_environment(), folder) as converse:
        yield converse


@pytest.mark.parametrize(("client", "endpoint", "revision"), CASES)
def test_conversation(urls, sidecar, typescript_agent, tmp_path, client, endpoint, revision):
    def task(**arguments):
        return call("create_task", folder=str(tmp_path), **arguments)

    reads = [call("get_customer", id="ada"), call("get_note"), call("echo_token")]
    wrong = [
        task(customer="too long"),
        task(customer="ada", tenant="globex"),
        task(customer="eve"),
        call("hang"),
    ]
    job = job_for(urls, endpoint, revision, reads, wrong, [task(customer="ada")] * 4, [task(customer="ada")])
    report = python_agent(sidecar, job) if client == "python" else typescript_agent(job | {"client": client})
    (customer, note, echo), refused, racers, repeat = report["rounds"]
    assert not report.get("complaints")

    listed = {entry["name"]: entry for entry in report["tools"]}
    assert listed["create_task"]["inputSchema"]["properties"].keys() == {"folder", "customer"}
    assert {"id", "owner"} <= listed["get_customer"]["outputSchema"]["properties"].keys()

    assert customer["structuredContent"].pop("_callward")
    kept = {"id": "ada", "email": "[masked]", "ssn": 0, "owner": {"name": "Zoë"}}
    assert customer["structuredContent"] == kept
    assert "Write to [masked]." in note["content"][0]["text"]
    assert not re.search("margin|ada@|78051120", json.dumps([customer, note]))
    assert echo["content"][0]["text"] == "Bearer " + "*" * len(TOKEN)

    reasons = [result["_meta"]["callward.dev/decision"]["reason"] for result in refused]
    assert reasons == ["invalid_arguments", "binding_mismatch", "precondition_failed", "timeout"]
    assert [result["structuredContent"] for result in racers + repeat] == [{"line": "acme ada"}] * 5
    assert (tmp_path / "tasks").read_text() == "acme ada\n"
