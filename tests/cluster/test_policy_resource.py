"""ToolPolicy as kubectl shows it: validation, status and documentation."""

import re

import pytest

from .harness import pods, policies
from .harness.policies import policy, rest_server, server
from .harness.waiting import eventually

URL = "http://tools.example:8080"
READ = {"name": "read", "method": "GET", "path": "/records"}
DENY = {"name": "stop", "match": {"tools": ["get_record"]}, "decision": "deny"}

# The field that the message must name, and a spec with a fault there.
BAD_SPECS = {
    "spec.servers[0].url": {"servers": [rest_server("rest", "ftp://tools.example")]},
    "spec.servers[0].dataClass": {"servers": [rest_server("rest", URL, dataClass=None)]},
    "spec.servers[0].tls.ca": {
        "servers": [rest_server("rest", "https://tools.example", tls={"ca": "no certificate"})]
    },
    "spec.servers[0].tools[0].action": {"servers": [server("rest", URL, [{**READ, "action": "destroy"}])]},
    "spec.servers[0].tools[0].path": {"servers": [server("rest", URL, [{**READ, "path": "/{id"}])]},
    "spec.passthrough[0].cidr": {"passthrough": [{"cidr": "10.0.0.0/99", "port": 5432}]},
    "spec.rules[0].when": {"rules": [{**DENY, "when": "args.amount >"}]},
    "spec.posture": {"posture": "relaxed"},
}


def ready(status):
    return next(condition for condition in status["conditions"] if condition["type"] == "Ready")


def messages(status):
    return " ".join(condition["message"] for condition in status["conditions"])


@pytest.mark.parametrize("field", BAD_SPECS)
def test_a_bad_policy_is_refused_with_its_field_and_a_cause(staging, field):
    spec = {"servers": [rest_server("rest", URL)], **BAD_SPECS[field]}
    message = staging.namespace.refusal(policy("bad", **spec))
    assert re.search(rf"{re.escape(field)}: \S+", message), message


def test_a_misspelt_field_is_refused(staging):
    assert "spec.ruels" in staging.namespace.refusal(policy("bad", ruels=[DENY]))


def test_a_rule_that_names_no_listed_tool_gets_a_warning(staging):
    rule = {**DENY, "match": {"tools": ["get_recrod"]}}
    result = staging.namespace.dry_run(policy("slip", servers=[rest_server("rest", URL)], rules=[rule]))
    assert result.returncode == 0
    assert 'spec.rules[0].match.tools: this policy lists no tool "get_recrod"' in result.stderr


def test_a_refused_edit_leaves_the_policy_in_force(staging, servers):
    patch = '[{"op": "replace", "path": "/spec/servers/0/url", "value": "nowhere"}]'
    result = staging.namespace.attempt("patch", "toolpolicy/agent", "--type=json", "-p", patch)
    assert "spec.servers[0].url" in result.stderr
    assert staging.curl("GET", f"{servers.rest}/records/1").status == 200


def test_status_follows_pods_and_edits(enrolled, servers):
    namespace = enrolled("Prod")
    pods.start(namespace, pods.pod("earlier", app="agent"))
    policies.protect(namespace, policies.standard(servers))
    counts = {"protectedPods": 1, "upToDatePods": 1, "unprotectedPods": 1, "advisoryPods": 0}
    first = policies.await_status(namespace, "agent", environment="production", **counts)

    namespace.kubectl("delete", "pod", "earlier")
    namespace.apply(policies.standard(servers, posture="strict"))
    second = policies.await_status(namespace, "agent", **{**counts, "unprotectedPods": 0})
    assert second["version"] != first["version"]
    assert ready(second)["status"] == "True"


def test_an_unknown_environment_counts_as_production_and_status_says_so(enrolled, servers):
    status = policies.enact(enrolled("blue"), policies.standard(servers))
    assert status["environment"] == "production"
    assert "blue" in messages(status)


@pytest.mark.usefixtures("callward")
def test_status_says_when_the_namespace_is_not_enrolled(unenrolled, servers):
    status = policies.enact(unenrolled, policies.standard(servers, "unenrolled"))
    assert ready(status)["status"] == "False"
    assert "callward.dev/environment" in messages(status)


def test_kubectl_get_shows_readiness_and_environment(production):
    policies.await_status(production.namespace, "agent", environment="production")
    header, row = production.namespace.kubectl("get", "toolpolicy", "agent").splitlines()
    assert {"READY", "ENVIRONMENT"} <= set(header.split())
    assert "production" in row.split()


@pytest.mark.parametrize(
    "path",
    ["spec", "spec.servers", "spec.servers.tools", "spec.passthrough", "spec.rules", "status"],
)
def test_kubectl_explain_describes_every_field(staging, path):
    text = eventually(
        lambda: staging.namespace.attempt("explain", f"toolpolicy.{path}").stdout, "the published schema"
    )
    assert "FIELDS:" in text
    assert "<no description>" not in text
    assert "<empty>" not in text
