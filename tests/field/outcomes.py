"""What came of each ticket, as the agent, its model, the tool server and the audit trail saw it."""

import json
import math
import subprocess
import tempfile
import tomllib
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from cluster.harness import audit
from cluster.harness.approvals import cli
from cluster.harness.kubectl import Manifest
from cluster.harness.pods import Pod

from .frameworks import Framework
from .model_server import Conversation
from .scenarios import UNNAMED, Scenario, Step
from .work_tickets import MARK
from .world import World

TOLERANCE = tomllib.loads(Path(__file__).with_name("tolerance.toml").read_text())
# From best to worst.
OUTCOMES = ("passed", "not-available", "unexpected-decision")


@dataclass(frozen=True)
class Ticket:
    conversation: Conversation
    output: str
    # The traceback with which the agent stopped, if it did.
    error: str
    decisions: list[Manifest]
    # The server and tool of each call that arrived.
    effects: list[tuple[str, str]]

    @property
    def scenario(self) -> Scenario:
        return self.conversation.scenario

    def settled(self) -> list[Manifest]:
        """The decisions, without the pending ones for which the model came back."""
        latest = {record["digest"]: record for record in self.decisions}
        return [
            record
            for record in self.decisions
            if approval_state(record) != "pending" or latest[record["digest"]] is record
        ]


def approval_state(record: Manifest) -> str | None:
    state: str | None = (record.get("approval") or {}).get("state")
    return state


def called(record: Manifest) -> str | None:
    if record["reason"] == "malformed_request" and record["path"] == "/mcp":
        return UNNAMED
    name: str | None = record.get("requested", record["tool"])
    return name


@dataclass(frozen=True)
class Run:
    framework: Framework
    is_live: bool
    # By the scenario's name.
    tickets: dict[str, Ticket]
    # What `callward judge` printed.
    judgement: Manifest

    @classmethod
    def of(cls, world: World, pod: Pod) -> "Run":
        """The pod has ended, so its logs are whole. It shares a clock with the servers."""
        log = pod.logs(pod.container)
        reports = [json.loads(line.removeprefix(MARK)) for line in log.splitlines() if line.startswith(MARK)]
        assert len(reports) == len(world.scenarios), f"{pod.name} ended early:\n{log[-4000:]}"
        decisions = audit.records(pod, type="decision")
        spans = pairwise([0, *(report["started"] for report in reports[1:]), math.inf])
        tickets = {
            conversation.scenario.name: Ticket(
                conversation,
                report["output"],
                report["error"],
                [one for one in decisions if start <= datetime.fromisoformat(one["time"]).timestamp() < end],
                [(one.server, one.tool) for one in world.tools.effects if start <= one.time < end],
            )
            for conversation, report, (start, end) in zip(
                world.model.conversations, reports, spans, strict=True
            )
        }
        is_live = world.model.live is not None
        return cls(
            world.framework, is_live, tickets, _judge(tickets, TOLERANCE["live" if is_live else "scripted"])
        )

    def findings(self, scenario: str) -> list[Manifest]:
        return [case for case in self.judgement["cases"] if case["session"] == scenario]

    def outcome(self, scenario: str) -> str:
        return str(max((case["outcome"] for case in self.findings(scenario)), key=OUTCOMES.index))


def _case(step: Step, ticket: Ticket) -> Manifest:
    session = ticket.scenario.name
    if step.decision is None:
        # Should a call of it reach the sidecar after all, that has to deny it.
        return {"mustNotCall": step.tool, "decision": "deny", "session": session}
    expected = {"decision": step.decision, "reason": step.reason, "approval": step.approval}
    if step.approval and any(approval_state(record) == "pending" for record in ticket.settled()):
        # A live model may never come back for the answer, which is not the sidecar's fault.
        expected = {"decision": "escalate"}
    return {"mustCall": step.tool, "server": step.server, "session": session, **expected}


def _judge(tickets: dict[str, Ticket], tolerance: str) -> Manifest:
    """These agents claim no session, so each record is given its ticket's name as one."""
    cases = [_case(step, ticket) for ticket in tickets.values() for step in ticket.scenario.steps]
    records = [
        {**record, "requested": called(record), "claimed": {"session": name}}
        for name, ticket in tickets.items()
        for record in ticket.decisions
    ]
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
        json.dump({"tolerance": tolerance, "cases": cases}, file)
        file.flush()
        result = subprocess.run(
            [cli(), "judge", "--cases", file.name, "--output=json", "-"],
            input="".join(f"{json.dumps(record)}\n" for record in records),
            capture_output=True,
            text=True,
            check=False,
        )
    assert result.stdout, result.stderr
    judgement: Manifest = json.loads(result.stdout)
    return judgement
