"""Each panel's query gives the right numbers for known traffic, from Debian's Prometheus."""

import json
import re
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime

import pytest

from .harness import metrics, monitoring, pods, policies, prometheus, workloads
from .harness.approvals import answer_patch
from .harness.product import SYSTEM
from .harness.waiting import PATIENCE, eventually
from .harness.workloads import NEVER_SCHEDULED

DECIDING, UPSTREAM = "callward_decision_duration_seconds", "callward_upstream_duration_seconds"
WAIT_BOUNDS = (5, 25, 60, 300, 900, 3600, float("inf"))
ASK = {"name": "ask", "match": {"tools": ["put_record"]}, "decision": "escalate"}


@dataclass
class Board:
    """What Grafana would draw for some namespaces, for the time since `start`."""

    server: prometheus.Prometheus
    namespaces: list[str]
    start: float

    def show(self, title, end):
        """A panel's values by their legend. Rates are turned back into counts."""
        panel, window = monitoring.panels()[title], round((end - self.start) * 1000)
        variables = {"namespace": f"({'|'.join(self.namespaces)})", "__rate_interval_ms": str(window)}
        variables |= dict.fromkeys(("__rate_interval", "__range"), f"{window}ms")
        minutes = window / 60_000 if panel["fieldConfig"]["defaults"]["unit"] == "cpm" else 1
        shown = {}
        for target in panel["targets"]:
            query = re.sub(r"\$([a-z_]+)", lambda found: variables[found[1]], target["expr"])
            for labels, value in self.server.query(query, end):
                legend = re.sub(r"{{(\w+)}}", lambda it, of=labels: of[it[1]], target["legendFormat"])
                assert legend not in shown
                shown[legend] = value * minutes
        return shown


def call(agent, servers, method, *paths):
    for path in paths:
        agent.curl(method, servers.rest + path)


def own_metrics(*agents):
    return "".join(it.run("curl", "-sSf", f"127.0.0.1:{metrics.SIDECAR_PORT}/metrics") for it in agents)


def latency(share, name, before, after):
    earlier = metrics.buckets_in(before, name)
    added = {bound: count - earlier[bound] for bound, count in metrics.buckets_in(after, name).items()}
    return metrics.quantile(share, added)


def answer(namespace, name, decision):
    """Gives the seconds that the approval waited."""
    patch = ("--type=merge", "--patch", json.dumps(answer_patch(decision)))
    namespace.kubectl("patch", "toolapproval", name, *patch)
    spec = namespace.get("toolapproval", name)["spec"]
    asked, answered = map(datetime.fromisoformat, (spec["askedAt"], spec["votes"][0]["time"]))
    return (answered - asked).total_seconds()


def await_scrapes(server):
    fresh = f"count(up == 1 and timestamp(up) > {time.time()}) == count(up)"
    eventually(lambda: server.query(fresh), "a scrape of every target")


def await_baseline(server, namespace, denials):
    """Gives a time at which Prometheus knew all earlier traffic, and can have seen none that follows."""
    stored = f'callward_recorded_decisions_total{{pod_namespace="{namespace.name}", decision="deny"}}'
    for condition in (
        f"sum({stored}) == {denials}",
        "count(callward_operator_leader) == 2",
        "count(callward_policy_synced) == 3",
    ):
        eventually(lambda condition=condition: server.query(condition), condition)
    await_scrapes(server)
    start = time.time()
    await_scrapes(server)
    return start


@pytest.fixture(scope="module")
def observed(enrolled, servers, tmp_path_factory):
    """The board after some traffic, and what each panel must show."""
    live, trial = enrolled("production"), enrolled("staging")
    with ExitStack() as stack:
        for namespace in (live, trial):
            stack.callback(namespace.delete)
        # It is there before its policy, so it has no sidecar. The other one never acknowledges.
        pods.create(live, pods.pod("bare", app="agent", **NEVER_SCHEDULED))
        agent = policies.protect(live, policies.standard(servers))
        pods.create(live, pods.pod("unscheduled", app="agent", **NEVER_SCHEDULED))
        shadowed = policies.protect(live, policies.standard(servers, "shadowed", mode="shadow"))
        tester = policies.protect(trial, policies.standard(servers, approval={"hold": "8m"}, rules=[ASK]))

        # These come before the board's time range, and must not show.
        call(agent, servers, "DELETE", "/records/1", "/records/2")
        call(agent, servers, "GET", "/records/1")
        jobs = list(map(prometheus.by_pod_monitor, monitoring.pod_monitors()))
        folder = tmp_path_factory.mktemp("prometheus")
        server = stack.enter_context(prometheus.listing(folder, jobs, live, trial, SYSTEM))
        board = Board(server, [live.name, trial.name], await_baseline(server, live, denials=2))
        before = own_metrics(agent, shadowed, tester)

        call(agent, servers, "GET", "/records/1", "/records/2", "/records/3", "/records/4")
        call(agent, servers, "DELETE", "/records/1", "/records/2", "/records/3")
        asked = [agent.curl("PUT", f"{servers.rest}/records/{it}").json()["approval"] for it in "abc"]
        waits = [answer(live, asked[0], "approve"), answer(live, asked[1], "reject")]
        call(shadowed, servers, "DELETE", "/records/1", "/records/2")
        call(shadowed, servers, "PUT", "/records/1")
        call(shadowed, servers, "GET", "/records/1")
        call(tester, servers, "DELETE", "/records/1")
        call(tester, servers, "GET", "/undeclared")
        stack.enter_context(tester.background("curl", "-s", "-X", "PUT", f"{servers.rest}/records/held"))
        eventually(lambda: trial.get("toolapprovals")["items"], "the held call")
        after = own_metrics(agent, shadowed, tester)

        # Prometheus never hears of this pod.
        script = f"for n in 1 2 3 4 5; do curl -s -X DELETE {servers.rest}/records/$n; done"
        brief = pods.pod("agent", pods.container(command=["sh", "-c", script]), restartPolicy="Never")
        brief["spec"]["terminationGracePeriodSeconds"] = 60
        live.apply(workloads.workload("Job", "brief", brief, backoffLimit=0))
        live.wait("job/brief", "condition=Complete")
        yield board, expectations(live.name, trial.name, waits, before, after)


def expectations(live, trial, waits, before, after):
    wait_buckets = {bound: sum(wait <= bound for wait in waits) for bound in WAIT_BOUNDS}
    return {
        "Calls decided": {"calls": 17},
        "Denied": {"calls": 9},
        "Escalated": {"calls": 3},
        "Shadow mode would have stopped": {"calls": 3},
        "Waiting for a person": {"approvals": 2},
        "Unprotected pods": {"pods": 1},
        "By namespace": {f"{live} deny": 8, f"{live} escalate": 3, f"{trial} deny": 1},
        "By environment": {"production deny": 8, "production escalate": 3, "staging deny": 1},
        "By workload": {
            f"{live} Pod/agent deny": 3,
            f"{live} Pod/agent escalate": 3,
            f"{live} Job/brief deny": 5,
            f"{trial} Pod/agent deny": 1,
        },
        "By tool": {"rest/delete_record deny": 3, "rest/put_record escalate": 3, "rest/unknown deny": 1},
        "By reason": {"deletes deny": 3, "changes_state escalate": 3, "unknown_tool deny": 1},
        "Share of all calls": {
            f"{live} deny": 8 / 15,
            f"{live} escalate": 3 / 15,
            f"{trial} deny": 1 / 2,
            f"{trial} escalate": 0,
        },
        "Would have been stopped, by workload": {
            f"{live} Pod/shadowed deny": 2,
            f"{live} Pod/shadowed escalate": 1,
        },
        "Would have been stopped, by tool and reason": {
            "rest/delete_record deny deletes": 2,
            "rest/put_record escalate changes_state": 1,
        },
        "Queue": {f"{live} pending": 1, f"{trial} pending": 1, f"{trial} held calls": 1},
        "Wait for an answer": {"mean": sum(waits) / 2, "p95": metrics.quantile(0.95, wait_buckets)},
        "What became of approvals": {"requested": 4, "approved": 1, "rejected": 1},
        "Added by judging": {f"p{it}": latency(it / 100, DECIDING, before, after) for it in (50, 99)},
        "Taken by tool servers": {"rest p99": latency(0.99, UPSTREAM, before, after)},
        "Pods": {"protected": 4, "advisory": 0, "unprotected": 1},
        "Unprotected and out-of-date pods": {
            f"{live} unprotected": 1,
            f"{live} out_of_date": 1,
            f"{live} cannot be restarted": 1,
        },
        "Records waiting for the store": {live: 0, trial: 0},
    }


@pytest.mark.parametrize("title", monitoring.panels())
def test_a_panel_shows_the_known_traffic(observed, title):
    board, expected = observed
    shown = {}

    def is_right():
        nonlocal shown
        shown = board.show(title, time.time())
        # The one count that has no namespace and that other tests' leftovers can still raise.
        shown.pop("expired", None)
        return shown == pytest.approx(expected[title], rel=1e-4)

    # The panels share their patience, so that one fault does not cost each of them the whole wait.
    with suppress(TimeoutError):
        eventually(is_right, title, seconds=max(20, board.start + 2 * PATIENCE - time.time()))
    assert shown == pytest.approx(expected[title], rel=1e-4)


def test_the_namespace_variable_narrows_the_panels(observed):
    board, _ = observed
    trial = Board(board.server, board.namespaces[1:], board.start)
    eventually(lambda: trial.show("Denied", time.time()) == {"calls": 1}, "the one denial in staging")
    for title in ("Escalated", "Shadow mode would have stopped", "Unprotected pods"):
        assert list(trial.show(title, time.time()).values()) == [0]


def test_the_alerts_read_series_that_exist(observed):
    board, _ = observed
    # This appears with a policy that has a budget.
    later = {"callward_budget_used_ratio"}
    for name in set(re.findall(r"callward_\w+", json.dumps(monitoring.rule_file()))) - later:
        eventually(lambda name=name: board.server.query(name), name)
    unprotected = monitoring.alerts()["CallwardUnprotectedPods"]["expr"]
    assert ({"namespace": board.namespaces[0]}, 1) in board.server.query(unprotected)
