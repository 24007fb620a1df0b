"""The official conformance suite gives a server the same results behind the sidecar as without it."""

import json
import re
import subprocess

import pytest

from interop.mcp_sdks import Endpoint, running_server
from support.locations import NODE, TESTS
from support.processes import bare_environment
from support.sidecar import running_sidecar

SUITE = TESTS / "node_modules/@modelcontextprotocol/conformance/dist/index.js"
ENDPOINT = Endpoint("conformance", "stream", "http")


@pytest.fixture(scope="module")
def url(tmp_path_factory, certificates):
    folder = tmp_path_factory.mktemp("conformance")
    with running_server("conformance", [ENDPOINT], certificates, folder) as urls:
        yield urls[ENDPOINT]


@pytest.fixture
def sidecar(tmp_path, url):
    # Every name that the suite may call is declared, so that it is the server that answers.
    names = {*re.findall(r"\btest_\w+", SUITE.read_text()), "test_routed_by_header"}
    tools = [{"name": name, "action": "read"} for name in sorted(names)]
    server = {"name": "conformance", "protocol": "mcp", "url": url, "dataClass": "public", "tools": tools}
    with running_sidecar(tmp_path / "sidecar", {"servers": [server]}, "staging") as running:
        yield running


def run_suite(url, revision, env, folder):
    """The statuses of each scenario's checks. The exit code only says that some check failed."""
    command = [NODE, SUITE, "server", "--url", url, "--spec-version", revision, "--suite", "all"]
    done = subprocess.run([*command, "--output-dir", folder], env=env, capture_output=True, timeout=140)
    results = {}
    for file in folder.glob("*/checks.json"):
        scenario = re.sub(r"-\d{4}-\d\d-\d\dT.*", "", file.parent.name)
        for check in json.loads(file.read_text()):
            if check["status"] != "INFO":
                results.setdefault(f"{scenario}: {check['id']}", []).append(check["status"])
    assert results, done.stderr.decode()
    return results


@pytest.mark.parametrize("revision", ["2025-06-18", "2025-11-25", "2026-07-28"])
def test_same_results(url, sidecar, tmp_path, revision):
    direct = run_suite(url, revision, bare_environment(), tmp_path / "direct")
    proxied = run_suite(url, revision, sidecar.agent_environment(), tmp_path / "proxied")

    assert sum(statuses.count("SUCCESS") for statuses in direct.values()) >= 15
    assert proxied == direct
    assert sidecar.counter("callward_decisions_total", decision="allow") > 0
