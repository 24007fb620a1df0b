"""Each official SDK's client waits through a held call: it gets progress, and then the ending."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from interop.mcp_sdks import SDKS, Endpoint, revisions_between, running_client, running_server
from support.locations import built_program
from support.processes import wait_until
from support.sidecar import running_sidecar

TOOL = "deploy_service"
ENDPOINTS = [Endpoint("python", transport, "http") for transport in ("json", "stream", "sse")]
CASES = [
    pytest.param(client, endpoint, revision, id=f"{client}_to_{endpoint.name}_{revision}")
    for client in SDKS
    for endpoint in ENDPOINTS
    for revisions in [revisions_between(client, endpoint)]
    for revision in sorted({revisions[0], revisions[-1]})
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("approvals")


@pytest.fixture(scope="module")
def urls(folder, certificates):
    with running_server("python", ENDPOINTS, certificates, folder) as found:
        yield found


@pytest.fixture(scope="module")
def sidecar(folder, urls):
    tools = [{"name": TOOL, "action": "write"}]
    servers = [
        {"name": endpoint.name, "protocol": "mcp", "url": url, "dataClass": "internal", "tools": tools}
        for endpoint, url in urls.items()
    ]
    spec = {"servers": servers, "approval": {"hold": "3m"}}
    with running_sidecar(folder / "sidecar", spec, "production") as running:
        yield running


@pytest.fixture(scope="module")
def clients(folder, sidecar):
    with ExitStack() as stack:
        env = sidecar.agent_environment()
        yield {sdk: stack.enter_context(running_client(sdk, env, folder)) for sdk in SDKS}


def approvals(sidecar, *arguments):
    options = ["--state-dir", sidecar.folder / "state", "--output", "json"]
    return json.loads(subprocess.check_output([built_program("callward"), "approvals", *arguments, *options]))


def pending(sidecar, folder):
    """The approvals of the call whose arguments name this folder."""
    items = approvals(sidecar, "list")["items"]
    return [item["name"] for item in items if f'{folder}"' in item["spec"]["call"]["arguments"]]


@pytest.mark.parametrize("answer", ["approve", "reject"])
@pytest.mark.parametrize(("client", "endpoint", "revision"), CASES)
def test_a_held_call(clients, urls, sidecar, tmp_path, client, endpoint, revision, answer):
    job = {"url": urls[endpoint], "server": endpoint.sdk, "transport": endpoint.transport}
    job |= {"revision": revision, "folder": str(tmp_path), "held": TOOL}
    with ThreadPoolExecutor() as pool:
        conversation = pool.submit(clients[client], job)
        wait_until(lambda: conversation.done() or (tmp_path / "progress_seen").exists(), "progress")
        assert not conversation.done(), conversation.result()
        assert not (tmp_path / TOOL).exists()
        # Progress can come before the approval is made.
        wait_until(lambda: pending(sidecar, tmp_path), "the approval")
        [name] = pending(sidecar, tmp_path)
        approvals(sidecar, answer, name, "--reason", "The release is frozen.")
        report = conversation.result()

    assert report["revision"] == revision
    assert (tmp_path / TOOL).exists() == (answer == "approve")
    assert report["held"].get("isError", False) == (answer == "reject")
    told = f"{TOOL} ran ☃" if answer == "approve" else "The release is frozen."
    assert told in report["held"]["content"][0]["text"]
    states = [it["approval"]["state"] for it in sidecar.decisions() if it["approval"]["name"] == name]
    assert states == ["approved" if answer == "approve" else "rejected"]
