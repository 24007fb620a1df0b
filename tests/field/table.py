"""The coverage table and the totals."""

from collections import Counter

from .outcomes import OUTCOMES, Run
from .scenarios import group_sizes


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _shared_scenarios(runs: list[Run]) -> list[str]:
    rows = [
        [
            ticket.scenario.group,
            name,
            run.framework.title,
            run.framework.agent_class,
            ", ".join(str(step.approval or step.decision) for step in ticket.scenario.steps),
            run.outcome(name),
        ]
        for run in runs
        for name, ticket in run.tickets.items()
        if ticket.scenario.group != "flow"
    ]
    return _aligned([["Group", "Scenario", "Framework", "Class", "Expected", "Outcome"], *sorted(rows)])


def _frameworks(runs: list[Run], failed: Counter[str]) -> list[str]:
    groups = list(group_sizes())
    rows = [["Framework", "Version", "Class", *groups, *OUTCOMES[1:], "failed checks"]]
    for run in runs:
        framework, outcomes = run.framework, Counter(map(run.outcome, run.tickets))
        given = Counter(ticket.scenario.group for ticket in run.tickets.values())
        passed = Counter(
            one.scenario.group for name, one in run.tickets.items() if run.outcome(name) == "passed"
        )
        rows.append(
            [
                *(framework.title, framework.version, framework.agent_class),
                *(f"{passed[group]}/{given[group]}" for group in groups),
                *(str(outcomes[outcome]) for outcome in OUTCOMES[1:]),
                str(failed[framework.name]),
            ]
        )
    return _aligned(rows)


def lines(runs: list[Run], failed: Counter[str]) -> list[str]:
    """`failed` counts the failed tests of each framework."""
    tried = {(ticket.scenario.group, name) for run in runs for name, ticket in run.tickets.items()}
    covered = Counter(group for group, _ in tried)
    coverage = ", ".join(f"{covered[group]} of {size} {group}" for group, size in group_sizes().items())
    classes = {run.framework.agent_class for run in runs}
    outcomes = Counter(run.outcome(name) for run in runs for name in run.tickets)
    totals = ", ".join(f"{outcomes[outcome]} {outcome}" for outcome in OUTCOMES)
    checks = f"{failed.total()} failed checks"
    return [
        *("", *_shared_scenarios(runs)),
        *("", *_frameworks(runs, failed)),
        *("", f"Covered: {coverage} scenarios, in {len(classes)} of 5 agent classes"),
        f"Total: {len(runs)} frameworks, {outcomes.total()} scenarios: {totals}; {checks}",
    ]
