"""What the store takes, from whom, and whom it answers."""

import json
import subprocess
from urllib.parse import quote

import pytest

from support.processes import serving, wait_until
from support.store_peers import SYSTEM

COUNTED = "callward_recorded_decisions_total"


@pytest.fixture
def line(store, pod):
    """A real denial's line, which the running store does not have."""
    pod.start()
    pod.call("DELETE", "/records/1")
    pod.kill()
    store.start()
    return pod.log.read_bytes()


def test_a_line_is_filed_under_its_token_whatever_it_claims(store, line):
    assert store.ship("lab:other-1", line)[0] == 200
    assert store.records("--namespace=shop") == []
    assert len(store.records("--namespace=lab", "--pod=other-1", "--workload=Job/other")) == 1
    told = store.audit("show", json.loads(line)["id"], "--namespace=lab").stdout
    assert "Job/other in lab (pod other-1)" in told


def test_only_sidecars_and_the_operator_may_write(store, line):
    assert [store.ship(token, line)[0] for token in ("nonsense", "shop:bare")] == [401, 403]
    assert store.records("--all-namespaces") == []
    assert store.ship(f"{SYSTEM}:operator-1", line)[0] == 200
    assert len(store.records("--namespace=shop")) == 1


def test_bad_input_blocks_nothing(store, line):
    headers = {"Authorization": "Bearer shop:agent-1", "Content-Length": str(3 << 20)}
    assert store.api.ask_store("POST", "/v1/records", headers)[0] == 413
    assert store.ship("shop:agent-1", b"{}\n" * 10_001)[0] == 413
    assert store.ship("shop:agent-1", b'\xff\x00\n{"type":"decision"}\n' + line)[0] == 200
    assert store.records() == [json.loads(line)]
    assert store.metric("callward_store_failures_total") == 1


def test_a_pass_opens_its_own_namespace_for_a_while(store, line):
    shown = []
    ask_store = store.api.ask_store

    def noting(method, path, headers, body=None):
        shown.append(headers.get("callward-pass"))
        return ask_store(method, path, headers, body)

    def ask(pass_, namespace):
        inquiry = json.dumps({"filter": {"namespace": namespace}, "question": "end"})
        return ask_store("GET", f"/v1/trail?q={quote(inquiry)}", {"callward-pass": pass_})[0]

    store.ship("shop:agent-1", line)
    store.api.ask_store = noting
    assert len(store.records()) == 1
    secret = shown[0].removeprefix("shop/")
    assert [ask(shown[0], namespace) for namespace in ("shop", "lab", None)] == [200, 403, 403]
    ((path, made),) = store.api.passes.items()
    others = (f"lab/{secret}", f"/{secret}", f"shop/{path.rpartition('/')[2]}", f"../{secret}", "")
    assert [ask(other, "shop") for other in others] == [401] * 5
    made["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    assert ask(shown[0], "shop") == 401


def test_old_records_and_passes_are_deleted(store, line):
    store.ship("shop:agent-1", line)
    assert len(store.records("--all-namespaces")) == 1
    ((path, made),) = store.api.passes.items()
    made["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    store.kill()
    store.start("--keep=1s")
    wait_until(lambda: path not in store.api.passes, "the pass to be deleted")
    wait_until(lambda: "No decision" in store.audit("query").stderr, "the record to be deleted")


def test_decisions_are_counted_once_and_from_zero(store, line):
    for run in ("nightly-29980800-a", "nightly-29982240-b"):
        for _ in range(2):
            store.ship(f"shop:{run}", line)
    labels = {"pod_namespace": "shop", "workload": "CronJob/nightly", "decision": "deny", "mode": "enforce"}
    assert [store.metric(COUNTED, **labels) for _ in range(2)] == [0, 2]


@pytest.mark.usefixtures("running")
def test_padding_does_not_keep_a_call_out_of_the_store(store, pod):
    pod.call("DELETE", "/records/padded", {"padding": "x " * 1_000_000})
    pod.call("DELETE", "/records/next")
    pod.end()
    padded, _ = store.records()
    assert (padded["path"], padded["abridged"]) == ("/records/padded", ["arguments"])
    assert "too long for the store" in store.audit("show", padded["id"]).stdout
    assert "Intact" in store.audit("verify").stdout
    assert "Intact" in store.audit("verify", pod.log, "--store").stdout


@pytest.mark.usefixtures("running")
def test_tail_lists_earlier_and_new_decisions_once_across_a_restart(store, pod):
    def listed():
        return [json.loads(line)["path"] for line in output.read_text().split("\n")[:-1] if line[:1] == "{"]

    def await_listed(*numbers):
        wait_until(lambda: f"/records/{numbers[-1]}" in listed(), "a decision to be listed")
        assert listed() == [f"/records/{number}" for number in numbers]

    for number in range(3):
        pod.call("DELETE", f"/records/{number}")
    pod.await_shipped()
    output, command = store.folder / "tail", store.command("tail", "--lines=2", "--decision=deny", "-ojson")
    with serving(command, output, lambda: True, store.environment):
        await_listed(1, 2)
        store.kill()
        store.api.passes.clear()
        pod.call("GET", "/records/allowed")
        pod.call("DELETE", "/records/3")
        store.start()
        await_listed(1, 2, 3)


@pytest.mark.usefixtures("running")
def test_the_store_shows_a_cut_tail_and_a_rewrite(store, pod):
    for number in range(3):
        pod.call("DELETE", f"/records/{number}")
    pod.end()
    lines = pod.log.read_text().splitlines(keepends=True)
    edited = lines[2].replace("/records/2", "/records/x").rpartition(',"hash"')[0]
    digest = subprocess.run(["sha256sum"], input=edited, capture_output=True, text=True).stdout[:64]
    for end, problem in (("", "the tail is cut"), (f'{edited},"hash":"{digest}"}}\n', "it was rewritten")):
        log = "".join(lines[:2]) + end
        assert store.audit("verify", "-", stdin=log).returncode == 0
        against_store = store.audit("verify", "-", "--store", stdin=log)
        assert (against_store.returncode, problem in against_store.stdout) == (1, True)


@pytest.mark.usefixtures("running")
def test_no_secret_reaches_the_log_the_store_or_an_export(store, pod):
    secret, shaped = "hunter2hunter2", "ghp_" + "a1B2" * 9
    arguments = {
        "password": secret,
        "deep": [{"note": f"use {shaped}"}],
        "url": f"postgres://me:{secret}@db/x",
    }
    headers = {"Authorization": f"Bearer {secret}", "Cookie": f"id={secret}", "Callward_Session": shaped}
    pod.call("DELETE", f"/records/{shaped}?api_key={secret}&note={shaped}", arguments, **headers)
    pod.call("GET", f"/records/{shaped}?token={secret}", **headers)
    pod.call("GET", f"/unknown/{shaped}?token={secret}", **headers)
    pod.end()
    views = [store.audit("export", f"--format={kind}").stdout for kind in ("jsonl", "csv")]
    for view in (pod.log.read_text(), *views):
        assert (view.count("/[masked]"), secret in view, shaped in view) == (3, False, False)
