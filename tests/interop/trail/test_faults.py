"""Whatever is killed or full, a call that ran has its record, once."""

import json
from pathlib import Path

import pytest

from support.processes import wait_until

ON_BOTH = pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)


def assert_stored_once(store, pod):
    """The store has the very lines of the pod's log."""
    pod.end()
    assert store.audit("export").stdout == pod.log.read_text()
    assert store.audit("verify", pod.log, "--store").returncode == 0


@pytest.mark.usefixtures("running")
def test_every_call_that_arrived_has_its_record_after_the_sidecar_was_killed(store, pod):
    with pod.under_load():
        for _ in range(5):
            pod.await_calls()
            pod.kill()
            pod.start()
    pod.end()
    arrived, log = {path for path, _ in pod.arrivals}, pod.log.read_text()
    stored = [record["path"] for record in store.records() if record["type"] == "decision"]
    assert len(stored) == len(set(stored))
    assert arrived <= set(stored)
    assert [path for path in arrived if f'"path":"{path}"' not in log] == []
    assert "Intact" in store.audit("verify").stdout


@ON_BOTH
@pytest.mark.usefixtures("running")
def test_none_is_lost_or_doubled_when_the_store_is_killed(store, pod):
    with pod.under_load():
        for _ in range(2):
            wait_until(lambda: store.metric("callward_store_records_total"), "records to flow")
            store.kill()
            pod.await_calls()
            store.start()
    assert_stored_once(store, pod)


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
@pytest.mark.usefixtures("running")
def test_none_is_lost_or_doubled_when_postgres_is_killed(store, pod):
    with pod.under_load():
        wait_until(lambda: store.metric("callward_store_records_total"), "records to flow")
        store.postgres.kill()
        pod.await_calls(300)
        store.postgres.start()
        pod.await_calls()
    assert_stored_once(store, pod)


def test_the_spool_outlives_the_sidecar_and_a_torn_line(store, pod):
    pod.start()
    for number in range(3):
        pod.call("DELETE", f"/records/{number}")
    pod.kill()
    with max((pod.folder / "state/spool").iterdir()).open("a") as newest:
        newest.write('{"type":"decision","for')
    # As if the kill had come before the bookmark was written.
    (pod.folder / "state/audit-chain").write_text("")
    pod.start()
    pod.call("DELETE", "/records/3")
    store.start()
    assert_stored_once(store, pod)
    assert [record["seq"] for record in store.records()] == [1, 2, 3, 4]
    assert store.metric("callward_store_failures_total") == 0


@pytest.mark.usefixtures("running")
def test_a_deleted_pod_still_ships_its_last_records(store, pod):
    pod.call("GET", "/records/first")
    pod.await_shipped()
    store.api.deleted_pods.add("agent-1")
    pod.call("GET", "/records/last")
    pod.process.terminate()
    pod.process.wait()
    assert store.records() == pod.records()
    assert len(pod.records()) == 4


def test_a_full_spool_is_loud_and_stops_no_call(store, pod):
    pod.spool_bytes = 10_000
    pod.start()
    assert [pod.call("GET", f"/records/{number}")[0] for number in range(30)] == [200] * 30
    wait_until(lambda: pod.log.read_text().count("\n") == 60, "the last outcome")
    assert 0 < pod.metric("callward_audit_backlog_bytes") <= 10_000
    assert "ERROR" in next(line for line in pod.errors.read_text().splitlines() if "spool is full" in line)
    dropped = pod.metric("callward_audit_unshipped_total")
    store.start()
    pod.await_shipped()
    assert len(store.records()) + dropped == 60
    pod.call("DELETE", "/records/later")
    pod.await_shipped()
    assert "missing" in store.audit("verify").stdout


def test_calls_are_denied_only_once_no_record_can_be_written_at_all(store, pod):
    pod.spool_bytes = 10_000
    pod.start(stdout=Path("/dev/full"))
    answers = [pod.call("GET", f"/records/{number}") for number in range(30)]
    assert (answers[0][0], json.loads(answers[-1][1])["reason"]) == (200, "audit_unavailable")
    assert pod.metric("callward_audit_failures_total") >= 30
    store.start()
    pod.await_shipped()
    assert pod.call("GET", "/records/later")[0] == 200
    pod.end()
    stored = [record["path"] for record in store.records() if record["type"] == "decision"]
    assert stored == [path for path, _ in pod.arrivals]
    assert "Intact" in store.audit("verify").stdout


def test_a_store_with_a_full_disk_says_so_and_catches_up(store, pod):
    volume = store.folder / "volume"
    mount = 'mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@"'
    store.start(launcher=["unshare", "--mount", "sh", "-c", mount, volume])
    filler = Path(f"/proc/{store.process.pid}/root{volume}/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(32 << 20))
    pod.start()
    with pod.under_load():
        wait_until(lambda: store.metric("callward_store_failures_total"), "a failure to be counted")
        pod.await_calls(20)
    assert pod.metric("callward_audit_backlog_bytes") > 0
    filler.unlink()
    assert_stored_once(store, pod)
    assert "disk is full" in (store.folder / "store.log").read_text()
