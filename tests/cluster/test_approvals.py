"""An approval lets one call run once, and only the right people can give it."""

import json
from contextlib import ExitStack

import pytest

from .harness import audit, metrics, policies, replicas
from .harness.approvals import answer_patch
from .harness.pods import SIDECAR, Pod
from .harness.product import SYSTEM
from .harness.waiting import eventually

HOLD = {"hold": "8m"}
APPROVE = answer_patch("approve")
AT_ONCE = ("--parallel", "--parallel-immediate")


def metric(pod, name):
    return metrics.sum_in(pod.run("curl", "-sS", f"127.0.0.1:{metrics.SIDECAR_PORT}/metrics"), name)


def await_metric(pod, name, value):
    eventually(lambda: metric(pod, name) == value, f"{name} to be {value}")


def test_of_held_racers_on_two_replicas_exactly_one_runs(agents, marker):
    agents.enact(approval=HOLD)
    command = agents.put_command(f"{marker}#[1-10]", *AT_ONCE)
    with ExitStack() as stack:
        racers = [stack.enter_context(pod.background(*command)) for pod in agents.replicas]
        for pod in agents.replicas:
            await_metric(pod, "callward_held_calls", 10)
        name = agents.await_approval()
        agents.approve(name)
        replies = "".join(racer.stdout.read() for racer in racers)
    assert (agents.runs(marker), replies.count("approval_used")) == (1, 19)

    [stored] = agents.approvals()
    spender = stored["status"]["spent"]["decision"]
    [record] = eventually(
        lambda: [it for pod in agents.replicas for it in audit.records(pod, type="decision", id=spender)],
        "the record of the call that ran",
    )
    assert record["approval"] == {"name": name, "state": "approved", "approvers": ["approver-1"]}


def test_of_racing_retries_exactly_one_runs(agents, marker):
    name = agents.ask(marker)
    command = agents.put_command(f"{marker}#[1-200]", *AT_ONCE, "--parallel-max", "5")
    with ExitStack() as stack:
        racers = [stack.enter_context(pod.background(*command)) for pod in agents.replicas]
        agents.approve(name)
        for racer in racers:
            racer.stdout.read()
    # In case the approval came after the last of them.
    agents.put(marker)
    assert agents.runs(marker) == 1


def test_an_approval_is_for_one_call_of_one_workload_once(agents, marker):
    record, body = f"{marker}?to=a", {"id": 9007199254740992}
    name = agents.ask(record, body)
    agents.approve(name)
    others = {
        agents.ask(f"{marker}0?to=a", body),
        agents.ask(f"{marker}?to=b", body),
        agents.ask(record, {"id": 9007199254740993}),
        agents.ask(record, body, agents.other),
    }
    assert (len(others - {name}), agents.runs(marker)) == (4, 0)
    assert agents.put(record, body, agents.replicas[1]).status == 200
    assert agents.put(record, body).status == 403
    assert agents.runs(marker) == 1


def test_an_expired_approval_runs_nothing(agents, marker):
    # On a slow machine the shortest lifetime can be over before the answer is in.
    for lifetime in ("4s", "15s", "60s"):
        agents.enact(approval={"hold": "0s", "expiresAfter": lifetime})
        name = agents.ask(marker)
        answered = agents.patch(name, APPROVE, "--as=approver-1")
        if "expired" not in answered.stderr:
            break
    assert answered.returncode == 0, answered.stderr
    agents.await_phase(name, "Expired")
    assert agents.ask(marker) != name
    assert agents.runs(marker) == 0


def test_a_policy_that_denies_by_then_wins(agents, marker):
    agents.enact(approval=HOLD)
    with agents.other.background(*agents.put_command(marker)) as call:
        name = agents.await_approval()
        agents.enact(rules=[{"name": "freeze", "match": {"tools": ["put_record"]}, "decision": "deny"}])
        agents.approve(name)
        assert json.load(call.stdout)["reason"] == "rule"
    assert agents.put(marker, pod=agents.other).json()["reason"] == "rule"
    assert agents.runs(marker) == 0


def test_a_rejection_carries_its_reason(agents, marker):
    agents.enact(approval=HOLD)
    with agents.other.background(*agents.put_command(marker)) as call:
        agents.patch(agents.await_approval(), answer_patch("reject", "Not today."))
        held = json.load(call.stdout)
    for told in (held, agents.put(marker, pod=agents.other).json()):
        assert told["reason"] == "approval_rejected"
        assert told["detail"].endswith("Not today.")
    assert agents.runs(marker) == 0


def test_a_caller_that_hung_up_spends_nothing(agents, marker):
    agents.enact(approval=HOLD)
    asked = "callward_approvals_requested_total"
    before = metric(agents.other, asked)
    with agents.other.background("sh", "-c", 'echo $$; exec "$@"', "sh", *agents.put_command(marker)) as call:
        process = int(call.stdout.readline())
        await_metric(agents.other, asked, before + 1)
        agents.other.run("sh", "-c", f"kill {process}")
        assert call.wait() != 0
    name = agents.await_approval()
    audit.decision(agents.other, approval={"name": name, "state": "abandoned", "approvers": []})
    agents.approve(name)
    agents.await_phase(name, "Approved")
    assert agents.runs(marker) == 0
    assert agents.put(marker, pod=agents.other).status == 200


def test_nothing_but_ones_own_answer_can_be_written(agents, marker):
    name = agents.ask(marker)
    [stored] = agents.approvals()
    forged = {"user": "approver-2", "time": stored["spec"]["askedAt"], "decision": "approve"}
    for edit in (
        {"votes": [forged]},
        {"call": {"arguments": "harmless"}},
        {"call": {"terms": {"quorum": 0}}},
        {"agent": {"workload": "Pod/other"}},
        {"binding": "0" * 64},
        {"expiresAt": "2100-01-01T00:00:00Z"},
    ):
        for spec in (edit, edit | APPROVE["spec"]):
            assert "cannot be edited" in agents.refusal(name, {"spec": spec})
    copy = {**stored, "metadata": {"name": "copy"}}
    assert "only Callward's operator" in agents.namespace.refusal(copy)

    agents.approve(name)
    assert [vote["user"] for vote in agents.approvals()[0]["spec"]["votes"]] == ["approver-1"]
    assert "cannot be edited" in agents.refusal(name, {"spec": {"votes": None}})
    assert agents.put(marker).status == 200
    unspend = {"status": {"spent": None}}
    assert "only Callward's operator" in agents.refusal(name, unspend, "--subresource=status")


@pytest.fixture
def agent_as_cluster_admin(agents):
    name = agents.namespace.name
    options = ("--clusterrole=cluster-admin", f"--serviceaccount={name}:default")
    SYSTEM.kubectl("create", "clusterrolebinding", name, *options)
    account = f"system:serviceaccount:{name}:default"
    SYSTEM.await_right(account, "*", "*")
    yield f"--as={account}"
    SYSTEM.kubectl("delete", "clusterrolebinding", name)


def test_an_agent_cannot_answer_even_as_cluster_admin(agents, marker, agent_as_cluster_admin):
    name = agents.ask(marker)
    assert "Callward protects" in agents.refusal(name, APPROVE, agent_as_cluster_admin)
    deletion = agents.namespace.attempt("delete", "toolapproval", name, agent_as_cluster_admin)
    assert "Callward protects" in deletion.stderr
    assert agents.ask(marker) == name


def test_roles_groups_and_quorum(agents, marker):
    agents.enact(approval={"hold": "0s", "groups": ["oncall"], "quorum": 2})
    name, oncall = agents.ask(marker), "--as-group=oncall"
    assert name in agents.namespace.kubectl("get", "toolapprovals", "--as=viewer-1")
    assert "cannot patch" in agents.refusal(name, APPROVE, "--as=viewer-1", oncall)
    assert "cannot delete" in agents.namespace.attempt("delete", "ta", name, "--as=approver-1").stderr
    assert "approver groups oncall" in agents.refusal(name, APPROVE, "--as=approver-1")
    agents.approve(name, "approver-1", oncall)
    assert "another person" in agents.refusal(name, APPROVE, "--as=approver-1", oncall)
    assert agents.ask(marker) == name
    agents.approve(name, "approver-2", oncall)
    assert agents.put(marker).status == 200


def test_a_flood_hits_a_cap_and_leaves_other_workloads_alone(agents, marker):
    # A workload of its own, so that no other test meets its cap or has used some of it.
    flooder = policies.protect(agents.namespace, policies.standard(agents.servers, "flooder"))
    # More at once than the sidecar asks for, but so few that none runs out of time in its queue.
    replies = flooder.run(*agents.put_command(f"{marker}-[1-80]", *AT_ONCE, "--parallel-max", "8"))
    made = len(agents.approvals())
    # Each replica of the operator keeps the cap, and can be a moment behind the other.
    assert 50 <= made < 60
    assert made + replies.count("too_many_approvals") == 80
    agents.approve(agents.ask(marker))
    assert agents.put(marker).status == 200


def test_a_sidecar_restart_loses_no_approval_and_doubles_none(agents, marker):
    pod = agents.other
    spent, unspent = (agents.ask(f"{marker}-{it}", pod=pod) for it in ("spent", "unspent"))
    for name in (spent, unspent):
        agents.approve(name)
    assert agents.put(f"{marker}-spent", pod=pod).status == 200

    restarts = pod.restarts()
    Pod(pod.namespace, pod.name, SIDECAR).attempt("sh", "-c", "kill 1")
    eventually(lambda: pod.restarts() > restarts, "the sidecar to restart")
    eventually(lambda: pod.attempt("curl", "-sf", agents.url("1")).returncode == 0, "the new sidecar")
    assert agents.ask(f"{marker}-spent", pod=pod) != spent
    assert agents.put(f"{marker}-unspent", pod=pod).status == 200
    assert agents.runs(marker) == 2


def test_no_call_runs_without_the_operator_and_its_return_loses_and_doubles_nothing(agents, marker):
    for state in ("spent", "unspent"):
        agents.approve(agents.ask(f"{marker}-{state}"))
    assert agents.put(f"{marker}-spent").status == 200
    agents.enact(approval=HOLD)
    with agents.other.background(*agents.put_command(f"{marker}-held")) as call:
        held = eventually(lambda: [it for it in agents.approvals() if "votes" not in it["spec"]], "the ask")
        name = held[0]["metadata"]["name"]
        with replicas.all_stopped():
            assert agents.put(f"{marker}-unspent").json()["reason"] == "approval_unavailable"
            assert "failed calling webhook" in agents.refusal(name, APPROVE)
            assert agents.runs(marker) == 1
        agents.approve(name)
        assert json.load(call.stdout)["method"] == "PUT"

    agents.enact()
    assert [agents.put(f"{marker}-{it}").status for it in ("spent", "unspent", "unspent")] == [403, 200, 403]
    assert agents.runs(marker) == 3
