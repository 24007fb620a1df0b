"""What approvers use: plain kubectl, `callward approvals` and the console."""

import json
import re

import pytest

from .harness import node
from .harness.approvals import HOSTILE, INVISIBLE, cli
from .harness.waiting import eventually


@pytest.fixture
def as_user(agents, tmp_path):
    """Gives the start of a command line whose context `person` is this user, in the agents' namespace."""

    def command(user):
        config = json.loads(node.run("kubectl", "config", "view", "--minify", "--flatten", "--output=json"))
        context = config["contexts"][0]["context"] | {"user": "person", "namespace": agents.namespace.name}
        config["contexts"].append({"name": "person", "context": context})
        config["users"].append({"name": "person", "user": config["users"][0]["user"] | {"as": user}})
        (tmp_path / user).write_text(json.dumps(config))
        return ["env", f"KUBECONFIG={tmp_path / user}", cli()]

    return command


def test_kubectl_has_columns(agents, marker):
    name = agents.ask(marker)
    agents.approve(name)
    agents.await_phase(name, "Approved")
    header, row = map(str.split, agents.namespace.kubectl("get", "ta").splitlines())
    assert header == ["NAME", "PHASE", "WORKLOAD", "TOOL", "SCORE", "ANSWERED-BY", "AGE"]
    assert row[:-1] == [name, "Approved", "Deployment/agent", "put_record", "55", "approver-1"]


def test_hostile_arguments_are_text_in_every_terminal(agents, marker):
    name = agents.ask(marker, {"note": HOSTILE})
    for command in (
        ["kubectl", "describe", "toolapproval", name],
        ["kubectl", "get", "toolapproval", name, "-o", "yaml"],
        ["kubectl", "get", "toolapproval", name, "-o", "jsonpath={.spec.call.arguments}"],
        [cli(), "approvals", "show", name],
        [cli(), "approvals", "list", "-o", "json"],
    ):
        shown = node.run(*command, "-n", agents.namespace.name)
        assert "u202e" in shown, command
        assert not INVISIBLE & set(shown), command


def test_the_command_line_has_kubectls_habits(agents, marker, as_user):
    first, second = agents.ask(f"{marker}-1"), agents.ask(f"{marker}-2")
    approver = [*as_user("approver-1"), "approvals"]

    def listed(*options):
        items = json.loads(node.run(*approver, "list", "-o", "json", *options))["items"]
        return [item["name"] for item in items if marker in item["spec"]["call"]["request"]]

    assert listed() == []
    for options in (["-n", agents.namespace.name], ["-A"], ["--context", "person"]):
        assert listed(*options) == [first, second]

    refused = node.attempt(*as_user("viewer-1"), "approvals", "approve", first, "--context", "person")
    assert (refused.returncode, "callward-approver" in refused.stderr) == (1, True)
    assert "as approver-1" in node.run(*approver, "approve", first, "--context", "person")
    node.run(*approver, "reject", second, "--context", "person", "--reason", "Not today.")
    assert agents.put(f"{marker}-1").status == 200
    assert agents.put(f"{marker}-2").json()["detail"].endswith("Not today.")
    again = node.attempt(*approver, "approve", first, "--context", "person")
    assert (again.returncode, "already spent" in again.stderr) == (1, True)


def test_watch_prints_each_change(agents, marker):
    with node.background(cli(), "approvals", "watch", "-n", agents.namespace.name, "-o", "json") as watch:

        def change():
            line = json.loads(watch.stdout.readline())
            return line["name"], line["phase"]

        name = agents.ask(marker)
        assert change() == (name, "Pending")
        agents.approve(name)
        assert change() == (name, "Approved")
        agents.put(marker)
        assert change() == (name, "Spent")


def test_the_console_answers_as_its_user(agents, marker, as_user):
    name = agents.ask(marker, {"id": 9007199254740993})
    with node.background(*as_user("approver-1"), "console", "--context", "person", "--no-open") as console:
        link = next(line for line in console.stdout if "http://" in line)
        address, token = re.search(r"(http://[0-9.:]+)/#(\w+)", link).groups()

        def request(path, bearer, *options):
            authorization = f"Authorization: Bearer {bearer}"
            return node.attempt("curl", "-sSf", "-H", authorization, *options, f"{address}/api/{path}")

        secret = json.loads(request("session", token, "-X", "POST").stdout)
        eventually(lambda: name in request("queue", secret).stdout, "the call to be listed")
        queue = json.loads(request("queue", secret).stdout)
        [item] = queue["items"]
        assert (queue["user"], item["name"]) == ("approver-1", name)
        assert "9007199254740993" in item["arguments"]

        target = {"namespace": item["namespace"], "name": name, "askedAt": item["spec"]["askedAt"]}
        ballot = json.dumps({"target": target, "answer": {"decision": "approve"}})
        assert "401" in request("answer", token, "--json", ballot).stderr
        assert request("answer", secret, "--json", ballot).returncode == 0
        assert [vote["user"] for vote in agents.approvals()[0]["spec"]["votes"]] == ["approver-1"]
        assert agents.put(marker, {"id": 9007199254740993}).status == 200
        eventually(lambda: '"phase":"Spent"' in request("queue", secret).stdout, "the queue to follow")
