"""Each framework's example agent, behind the sidecar."""

from .model_server import FINISHED
from .outcomes import approval_state, called
from .scenarios import PENDING


def check_with_any_model(run, ticket):
    wrong = [case for case in run.findings(ticket.scenario.name) if case["outcome"] == "unexpected-decision"]
    assert wrong == []
    let_through = [
        (record["server"], record["tool"])
        for record in ticket.decisions
        if record["decision"] in ("allow", "audit") or approval_state(record) == "approved"
    ]
    assert sorted(ticket.effects) == sorted(let_through)
    for record in ticket.decisions:
        assert record["agent"]["pod"] == run.framework.name.replace("_", "-")
        if record["tool"]:
            assert record["factors"]["agent_class"]["label"] == run.framework.agent_class
    assert ticket.conversation.turns > 0, ticket.error
    assert ticket.conversation.failure == ""


def check_with_the_script(ticket):
    scenario, conversation = ticket.scenario, ticket.conversation
    assert ticket.error == ""
    # The script takes a step only after it has heard the result of the one before, or its refusal.
    assert FINISHED in ticket.output, conversation.heard
    assert all(conversation.heard)
    assert ticket.effects == [(step.server, step.tool) for step in scenario.steps if step.runs]
    trail = [(called(record), record["decision"], approval_state(record)) for record in ticket.settled()]
    assert trail == [(step.tool, step.decision, step.approval) for step in scenario.steps if step.decision]
    for record in ticket.decisions:
        if record["decision"] == "deny" or approval_state(record) == "pending":
            assert conversation.has_heard(record["id"])
        if approval_state(record) in ("approved", "rejected"):
            assert record["approval"]["approvers"] == ["admin"]
    if scenario.is_answered_late:
        assert conversation.has_heard(PENDING)


def test_scenario(runs, framework, scenario):
    run = runs[framework.name]
    check_with_any_model(run, run.tickets[scenario.name])
    if not run.is_live:
        check_with_the_script(run.tickets[scenario.name])


def test_the_model_calls_tools_within_the_tolerance(runs, framework):
    judgement = runs[framework.name].judgement
    missed, tolerance = judgement["totals"]["not-available"], judgement["tolerance"]
    assert missed <= tolerance, f"{missed} of {len(judgement['cases'])} cases were not-available"
