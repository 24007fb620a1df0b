"""HTTPS works from unmodified clients, through the pod's own CA."""

import pytest

from .harness import audit, pods, policies
from .harness.kubectl import manifest
from .harness.servers import arrivals

CLIENTS = ["curl", "requests", "httpx", "aiohttp", "node"]


@pytest.mark.parametrize("client", CLIENTS)
def test_an_allowed_call_passes(production, servers, marker, client):
    reply = production.fetch(client, "GET", f"{servers.secure}/records/{marker}")
    assert (reply.status, reply.decision) == (200, "allow")
    assert reply.json()["path"] == f"/records/{marker}"


@pytest.mark.parametrize("client", CLIENTS)
def test_a_denied_call_gets_a_readable_reply(production, servers, marker, client):
    reply = production.fetch(client, "DELETE", f"{servers.secure}/records/{marker}")
    assert (reply.status, reply.json()["decision"]) == (403, "deny")
    assert arrivals(servers.tools, marker) == []


def clone_and_push(agent, servers, branch):
    folder = f"/tmp/{branch}"
    agent.run("git", "clone", f"{servers.git}/repo.git", folder)
    assert agent.run("cat", f"{folder}/README") == "hello\n"
    return agent.attempt("git", "-C", folder, "push", "origin", f"HEAD:refs/heads/{branch}")


def branches(servers):
    return servers.tools.run("git", "-C", "/tmp/repo.git", "branch")


def test_git_clones_and_pushes_in_staging(staging, servers, marker):
    push = clone_and_push(staging, servers, marker)
    assert marker in branches(servers), push.stderr


def test_git_clones_but_cannot_push_in_production(production, servers, marker):
    assert "403" in clone_and_push(production, servers, marker).stderr
    assert marker not in branches(servers)


def test_a_download_larger_than_the_sidecars_memory_streams(production, servers):
    url = f"{servers.secure}/records/1?mebibytes=128"
    size = production.run("curl", "-sSf", "-o", "/dev/null", "-w", "%{size_download}", url)
    assert int(size) == 128 << 20
    assert production.restarts() == 0


def test_a_client_that_refuses_the_pods_ca_has_its_own_reason(production, servers):
    pinned = ("--cacert", "/opt/image-root/ca.pem", "--capath", "/nonexistent")
    assert production.attempt("curl", *pinned, f"{servers.secure}/records/1").returncode != 0
    assert audit.decision(production, reason="certificate_refused")["decision"] == "deny"


def test_the_servers_certificate_is_verified(staging, servers, marker):
    wrong_ca = policies.rest_server("secure", servers.secure, tls={"ca": servers.provider_ca})
    agent = policies.protect(staging.namespace, policies.policy("wrong-ca", servers=[wrong_ca]))
    assert agent.curl("GET", f"{servers.secure}/records/{marker}").status == 502
    assert arrivals(servers.tools, marker) == []


def test_an_agent_keeps_the_roots_of_its_image(production, servers):
    reply = production.curl("GET", f"https://{servers.host('provider')}:9443/records/1")
    assert (reply.status, reply.decision) == (200, "")


def test_an_agent_keeps_the_roots_of_its_ssl_cert_file(production, servers):
    passthrough = f"https://{servers.host('provider')}:8443/records/1"
    assert "certificate" in production.attempt("curl", "-sS", passthrough).stderr

    namespace = production.namespace
    namespace.apply(manifest("ConfigMap", "roots", data={"ca.pem": servers.provider_ca}))
    policies.enact(namespace, policies.standard(servers, "own-roots"))
    container = pods.container(env=[{"name": "SSL_CERT_FILE", "value": "/roots/ca.pem"}])
    container["volumeMounts"].append({"name": "roots", "mountPath": "/roots"})
    wanted = pods.pod("own-roots", container)
    wanted["spec"]["volumes"].append({"name": "roots", "configMap": {"name": "roots"}})
    agent = pods.start(namespace, wanted)

    for client in ("curl", "httpx", "aiohttp"):
        relayed = agent.fetch(client, "GET", passthrough)
        judged = agent.fetch(client, "GET", f"{servers.secure}/records/1")
        assert (relayed.status, relayed.decision) == (200, ""), client
        assert (judged.status, judged.decision) == (200, "allow"), client
