"""Namespaces whose Pod Security level forbids NET_ADMIN."""

import re

import pytest

from .harness import pods, policies
from .harness.kubectl import ENVIRONMENT, POD_SECURITY
from .harness.servers import arrivals

# aiohttp is missing because it ignores proxy variables by default.
CLIENTS = ["curl", "requests", "httpx", "node"]


@pytest.fixture(scope="module")
def agent(callward, new_namespace, servers):
    namespace = new_namespace("restricted", {ENVIRONMENT: "production", POD_SECURITY: "restricted"})
    wanted = policies.standard(servers, interception="proxy")
    return policies.protect(namespace, wanted, pods.container(securityContext=pods.RESTRICTED))


@pytest.mark.parametrize("server", ["rest", "secure"])
@pytest.mark.parametrize("client", CLIENTS)
def test_calls_are_judged(agent, servers, marker, client, server):
    url = f"{getattr(servers, server)}/records/{marker}"
    read, delete = (agent.fetch(client, method, url) for method in ("GET", "DELETE"))
    assert (read.status, read.decision) == (200, "allow")
    assert (delete.status, delete.decision) == (403, "deny")
    assert [arrival["method"] for arrival in arrivals(servers.tools, marker)] == ["GET"]


def test_mcp_calls_are_judged(agent, servers, marker):
    assert agent.call_mcp(servers.mcp, "delete_record", marker)["result"]["isError"]
    assert arrivals(servers.mcp_tools, marker) == []


def test_passthrough_works(agent, servers):
    reply = agent.curl("GET", f"https://{servers.host('provider')}:9443/records/1")
    assert (reply.status, reply.decision) == (200, "")


def test_the_pod_counts_as_advisory(agent):
    status = policies.await_status(agent.namespace, "agent", advisoryPods=1)
    assert status["protectedPods"] == 0


@pytest.mark.usefixtures("callward")
@pytest.mark.parametrize("level", ["baseline", "restricted"])
def test_transparent_mode_is_refused_with_the_cause_and_the_choices(new_namespace, servers, level):
    namespace = new_namespace("guarded", {ENVIRONMENT: "production", POD_SECURITY: level})
    policies.enact(namespace, policies.standard(servers))
    message = namespace.refusal(pods.pod("agent", pods.container(securityContext=pods.RESTRICTED)))
    assert level in message
    assert "NET_ADMIN" in message
    assert re.search(r"interception\W+proxy", message), message
    assert "privileged" in message
