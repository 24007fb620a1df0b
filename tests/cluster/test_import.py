"""The cluster's own OpenAPI documents as large input for `callward import openapi`."""

import json
import subprocess

import pytest

from .harness import approvals, node

API = "https://kubernetes.default.svc"


def callward(*arguments, stdin):
    return subprocess.check_output([approvals.cli(), *arguments], input=stdin, text=True)


@pytest.mark.parametrize(("document", "least"), [("v2", 700), ("v3/api/v1", 200)])
def test_the_draft_is_admitted_and_decides_by_operation(enrolled, document, least):
    described = node.run("kubectl", "get", f"--raw=/openapi/{document}")
    draft = callward("import", "openapi", "-", "--url", API, stdin=described)
    assert "left out" not in draft

    rows = json.loads(callward("check", "--policy=-", "--output=json", stdin=draft))
    decisions = {row["tool"]: row["environments"]["production"]["decision"] for row in rows}
    assert len(decisions) > least
    assert decisions["listCoreV1NamespacedPod"] == "allow"
    assert decisions["readCoreV1NamespacedSecret"] == "audit"
    assert decisions["createCoreV1NamespacedPod"] == "escalate"
    assert decisions["deleteCoreV1NamespacedPod"] == "deny"

    namespace = enrolled("production")
    namespace.kubectl("apply", "--server-side", "--filename=-", stdin=draft)
    exported = namespace.kubectl("get", "toolpolicies", "--output=yaml")
    namespace.kubectl("delete", "toolpolicies", "--all")
    assert json.loads(callward("check", "--policy=-", "--output=json", stdin=exported)) == rows


def test_kubectl_is_told_which_field_was_meant(staging):
    draft = callward("init", stdin="").replace("posture:", "postur:")
    result = staging.namespace.attempt("apply", "--dry-run=server", "--filename=-", stdin=draft)
    assert "unknown field `postur`; did you mean `posture`?" in result.stderr
