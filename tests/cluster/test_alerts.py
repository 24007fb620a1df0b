"""Every alert under promtool: it fires on the trouble, and stays quiet on what comes closest to it."""

import json
import re
import subprocess
from dataclasses import dataclass, field

import pytest

from .harness import monitoring, node

# Each series has a sample a minute. Alerts are looked at after an hour.
POD = {"namespace": "shop", "pod": "agent"}
OF_POD = 'namespace="shop", pod="agent"'
OF_OPERATOR = 'namespace="callward-system", pod_namespace="shop"'


def always(value):
    return f"{value}x60"


def since(minutes, value, before=0):
    """It has had the value for that long. `before="_"` is a series that did not exist."""
    return f"{' '.join([str(before)] * (60 - minutes))} {value}x{minutes}"


def born(value=1):
    return since(1, value, before="_")


RISING = "0+1x60"
# An old count, with one failed scrape at each moment that a window may start.
OLD = " ".join("stale" if minute in (30, 45, 50, 55) else "7" for minute in range(61))


@dataclass
class Case:
    """`firing` gives one alert with these labels. Each of `quiet` gives none."""

    alert: str
    labels: dict[str, str]
    firing: dict[str, str]
    quiet: list[dict[str, str]] = field(default_factory=list)


def one_series(alert, labels, series, firing, *quiet):
    return Case(alert, labels, {series: firing}, [{series: values} for values in quiet])


def by_reason(alert, reason, labels):
    def series(reason):
        call = f'server="ops", tool="deploy", mode="enforce", decision="deny", reason="{reason}"'
        return f"callward_tool_decisions_total{{{OF_POD}, {call}}}"

    return Case(alert, labels, {series(reason): born()}, [{series(reason): OLD}, {series("rule"): RISING}])


def scraped(denied, allowed, mode="enforce"):
    series = f'callward_decisions_total{{{OF_POD}, mode="{mode}", decision="%s"}}'
    return {series % "deny": since(1, denied), series % "allow": since(1, allowed)}


def stored(denied, allowed):
    labels = f'{OF_OPERATOR}, workload="Job/once", mode="enforce"'
    series = f'callward_recorded_decisions_total{{{labels}, decision="%s"}}'
    return {series % "deny": born(denied), series % "allow": born(allowed)}


def pods(state, leader="first"):
    return f'callward_pods{{{OF_OPERATOR}, pod="{leader}", state="{state}"}}'


SHOP = {"namespace": "shop"}
STORE = {"namespace": "callward-system", "pod": "store"}
FAULTS = (
    *("no_policy", "invalid_policy", "condition_error", "approval_unavailable", "too_many_approvals"),
    *("credential_unavailable", "precondition_unavailable", "overloaded", "internal_error"),
)
CASES = [
    one_series(
        "AuditFailing", POD, f"callward_audit_failures_total{{{OF_POD}}}", since(1, 1), always(0), OLD
    ),
    # A sidecar that failed before its first scrape, and one that failed again after a restart.
    one_series("AuditFailing", POD, f"callward_audit_failures_total{{{OF_POD}}}", born(), born(0)),
    one_series(
        "AuditFailing", POD, f"callward_audit_failures_total{{{OF_POD}}}", since(1, 1, 9), since(1, 0, 9)
    ),
    one_series("RecordsNotShipped", POD, f"callward_audit_unshipped_total{{{OF_POD}}}", since(1, 1), OLD),
    one_series(
        "AuditBacklog",
        POD,
        f"callward_audit_backlog_bytes{{{OF_POD}}}",
        since(11, 300_000),
        since(9, 300_000),
        always(20_000),
    ),
    one_series(
        "StoreFailing",
        STORE,
        'callward_store_failures_total{namespace="callward-system", pod="store"}',
        RISING,
        since(1, 1),
        OLD,
    ),
    one_series("StoreDown", {}, "callward_store_records_total", "5x45 stale", "5x55 stale", always(0)),
    one_series("NoLeader", {}, "callward_operator_leader", since(6, 0, 1), since(2, 0, 1)),
    one_series("NoLeader", {}, "callward_operator_leader", "1x50 stale", always(1)),
    Case(
        "SidecarDown",
        POD,
        {f'up{{{OF_POD}, container="callward-sidecar"}}': since(11, 0, 1)},
        [
            {f'up{{{OF_POD}, container="callward-sidecar"}}': since(5, 0, 1)},
            {f'up{{{OF_POD}, container="agent"}}': always(0)},
        ],
    ),
    one_series(
        "PolicyNotSynced", SHOP, f"callward_policy_synced{{{OF_POD}}}", since(11, 0, 1), since(5, 0, 1)
    ),
    Case(
        "UnprotectedPods",
        SHOP,
        {pods("unprotected"): "1x54 stale", pods("unprotected", "second"): since(4, 1, "_")},
        [{pods("unprotected"): since(10, 3)}, {pods("unprotected"): always(0), pods("protected"): always(3)}],
    ),
    one_series("PodsOutOfDate", SHOP, pods("out_of_date"), since(16, 1), since(10, 1), always(0)),
    *(by_reason("FailingClosed", reason, SHOP | {"reason": reason}) for reason in FAULTS),
    Case(
        "ManyDenials",
        SHOP | {"workload": "Job/once"},
        stored(10, 30),
        # The last has the same calls from both sources, which must not be added up.
        [stored(9, 0), stored(10, 40), stored(6, 0) | scraped(6, 0)],
    ),
    Case("ManyDenials", SHOP, scraped(10, 30), [scraped(9, 0), scraped(10, 40), scraped(50, 0, "shadow")]),
    *(
        by_reason("AgentStopped", reason, POD | {"reason": reason})
        for reason in ("budget_spent", "loop_detected", "too_many_denials")
    ),
    one_series(
        "BudgetNearlySpent",
        POD | {"policy": "agent", "budget": "hourly"},
        f'callward_budget_used_ratio{{{OF_POD}, policy="agent", budget="hourly"}}',
        since(6, 0.95),
        since(2, 0.95),
        always(0.9),
    ),
    by_reason("ToolDefinitionChanged", "definition_changed", SHOP | {"server": "ops", "tool": "deploy"}),
    one_series(
        "ApprovalsWaiting",
        SHOP,
        f"callward_pending_approvals{{{OF_OPERATOR}}}",
        since(31, 1, "_"),
        "1x40 stale _x5 1x14",
    ),
    Case(
        "NotificationsFailing",
        {"channel": "slack"},
        {'callward_notifications_total{channel="slack", result="failed"}': RISING},
        [
            {'callward_notifications_total{channel="slack", result="failed"}': since(12, 2, "_")},
            {'callward_notifications_total{channel="slack", result="sent"}': RISING},
        ],
    ),
]


def expected_alert(rule, labels):
    """A label that the text names, and the alert lacks, is a KeyError."""
    annotations = {
        name: re.sub(r"{{ \$labels\.(\w+) }}", lambda found: labels[found[1]], text)
        for name, text in rule["annotations"].items()
    }
    return {"exp_labels": labels | rule["labels"], "exp_annotations": annotations}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.alert)
def test_an_alert_fires_only_on_its_trouble(case, tmp_path):
    name = f"Callward{case.alert}"

    def scenario(series, alerts):
        return {
            "interval": "1m",
            "input_series": [{"series": one, "values": values} for one, values in series.items()],
            "alert_rule_test": [{"eval_time": "60m", "alertname": name, "exp_alerts": alerts}],
        }

    firing = scenario(case.firing, [expected_alert(monitoring.alerts()[name], case.labels)])
    tests = {"rule_files": ["rules.yml"], "tests": [firing, *(scenario(one, []) for one in case.quiet)]}
    (tmp_path / "rules.yml").write_text(json.dumps(monitoring.rule_file()))
    (tmp_path / "tests.yml").write_text(json.dumps(tests))
    command = ["/usr/bin/promtool", "test", "rules", tmp_path / "tests.yml"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_both_kinds_of_case():
    assert {f"Callward{case.alert}" for case in CASES if case.quiet} == monitoring.alerts().keys()


def test_a_release_without_a_store_has_no_alerts_about_it():
    left_out = monitoring.alerts().keys() - monitoring.alerts("store.enabled=false").keys()
    assert left_out == {"CallwardStoreDown", "CallwardStoreFailing"}


def test_the_manual_has_every_runbook_and_every_metric():
    manual = (node.ROOT / "docs/monitoring.md").read_text()
    for name, rule in monitoring.alerts().items():
        (row,) = (line for line in manual.splitlines() if line.startswith(f"| `{name}` |"))
        assert f"| {rule['labels']['severity']} |" in row
        assert row.endswith(f"| {rule['annotations']['runbook']} |")
    queries = json.dumps([monitoring.rule_file(), monitoring.dashboard()])
    for metric in set(re.findall(r"\bcallward_(\w+)", queries)):
        assert f"`{re.sub('_(bucket|sum|count)$', '', metric)}`" in manual
