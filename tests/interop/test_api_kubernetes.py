"""examples/apis/kubernetes.yaml, path by path. The cluster tier has it with kubectl and the real API."""

import pytest

from interop.apis import example, running_agent

HOST = "kubernetes.default.svc"
SHOP = "/api/v1/namespaces/shop"
UPGRADE = {"Connection": "Upgrade", "Upgrade": "SPDY/3.1"}


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with running_agent(tmp_path_factory.mktemp("kubernetes"), example("kubernetes"), [HOST]) as running:
        yield running


@pytest.mark.parametrize(
    ("method", "path", "tool", "decision"),
    [
        ("GET", "/apis?timeout=32s", "read", "allow"),
        ("GET", f"{SHOP}/pods?watch=true&labelSelector=app%3Dweb", "read", "allow"),
        ("GET", f"{SHOP}/pods/web/log?follow=true", "read", "allow"),
        ("GET", f"{SHOP}/configmaps/kube-root-ca.crt", "read", "allow"),
        ("GET", f"{SHOP}/configmaps/secrets", "read", "allow"),
        ("GET", f"{SHOP}/services/proxy", "read", "allow"),
        ("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:node", "read", "allow"),
        ("PATCH", "/apis/apps/v1/namespaces/shop/deployments/web/scale", "change", "escalate"),
        ("DELETE", f"{SHOP}/pods/web", "delete", "deny"),
        ("DELETE", f"{SHOP}/secrets/key", "delete", "deny"),
        ("GET", f"{SHOP}/secrets", "secrets", "deny"),
        ("GET", f"{SHOP}/secrets/key", "secrets", "deny"),
        ("PATCH", f"{SHOP}/secrets/key", "secrets", "deny"),
        ("GET", "/api/v1/secrets?watch=true", "all_secrets", "deny"),
        ("GET", "/api/v1/watch/namespaces/shop/secrets", "read", "deny"),
        ("GET", f"{SHOP}/services/http:web:80/proxy/admin", "read", "deny"),
        ("GET", "/api/v1/nodes/node/proxy/pods", "read", "deny"),
        ("POST", f"{SHOP}/serviceaccounts/default/token", "create_token", "deny"),
        ("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", "change_rbac", "deny"),
    ],
)
def test_each_path_has_its_decision(agent, method, path, tool, decision):
    assert agent.call(method, f"https://{HOST}{path}").judged == [(tool, decision)]


@pytest.mark.parametrize("path", ["/api/v1/secrets/", "/api/v1//secrets", f"{SHOP}/secrets%2Fkey"])
def test_other_spellings_do_not_reach_secrets(agent, path):
    assert not agent.call("GET", f"https://{HOST}{path}").forwarded


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_only_exec_may_switch_protocols(agent, method):
    pod = f"https://{HOST}{SHOP}/pods/web"
    outcome = agent.call(method, f"{pod}/exec?command=ls&command=-l", headers=UPGRADE)
    assert outcome.judged == [("exec", "escalate")]
    for other in ("attach", "portforward"):
        assert agent.call(method, f"{pod}/{other}", headers=UPGRADE).reasons == ["upgrade_not_allowed"]
