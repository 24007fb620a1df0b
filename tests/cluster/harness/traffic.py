"""Steady calls from an agent in production, checked against the server's log and the audit records."""

import hashlib
import json
import secrets
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

from . import metrics
from .kubectl import Manifest
from .pods import SIDECAR, Pod, program
from .servers import Servers, arrivals
from .waiting import eventually

ENFORCED = {"GET": [200, "allow"], "DELETE": [403, "deny"]}


@dataclass(frozen=True)
class Traffic:
    address: str

    def await_calls(self, count: int = 10) -> None:
        """Needs no API server. Ten calls take at least a second."""

        def decided() -> float:
            return metrics.total(self.address, metrics.SIDECAR_PORT, "callward_decisions_total")

        start = eventually(decided, "a first call")
        eventually(lambda: decided() >= start + count, f"{count} more calls")


@contextmanager
def steady(agent: Pod, servers: Servers, *, sidecar_restarts: bool = False) -> Iterator[Traffic]:
    """On leaving, asserts that no call was dropped or wrongly decided, and that no record was lost.

    While a sidecar restarts its calls fail. They may still not arrive without a record.
    """
    marker = secrets.token_hex(8)
    log = f"/tmp/{marker}"
    # Detached, so that it does not depend on the API server.
    command = shlex.join(program("steady_calls", f"{servers.rest}/records/{marker}", log))
    agent.run("sh", "-c", f"setsid {command} >/dev/null 2>&1 &")
    traffic = Traffic(agent.address())
    try:
        traffic.await_calls()
        yield traffic
        traffic.await_calls()
    finally:
        agent.run("touch", f"{log}.stop")
    calls = json.loads(eventually(lambda: agent.attempt("cat", log).stdout, "the last call"))

    answered = [call for call in calls if call["answer"]]
    assert (len(answered) < len(calls)) == sidecar_restarts, [call for call in calls if not call["answer"]]
    assert [call for call in answered if call["answer"] != ENFORCED[call["method"]]] == []

    eventually(lambda: f'"{answered[-1]["path"]}"' in agent.logs(SIDECAR), "the last record")
    records = _unbroken_chain(agent, with_previous=sidecar_restarts)
    decisions = [record for record in records if marker in (record.get("path") or "")]
    assert [record for record in decisions if record["decision"] != ENFORCED[record["method"]][1]] == []

    def paths(entries: list[Manifest], method: str = "") -> Counter[str]:
        return Counter(entry["path"] for entry in entries if method in entry["method"])

    assert paths(answered) <= paths(decisions) <= paths(calls)
    assert paths(answered, "GET") <= paths(arrivals(servers.tools, marker)) <= paths(decisions, "GET")


def _unbroken_chain(agent: Pod, *, with_previous: bool) -> list[Manifest]:
    log = agent.logs(SIDECAR)
    if with_previous:
        log = agent.namespace.kubectl("logs", agent.name, "--container", SIDECAR, "--previous") + log
    lines = [line for line in log.splitlines() if line.startswith("{")]
    records = [json.loads(line) for line in lines]
    for line, record in zip(lines, records, strict=True):
        assert record["hash"] == hashlib.sha256(line.rpartition(',"hash"')[0].encode()).hexdigest()
    for earlier, later in pairwise(records):
        assert (later["seq"], later["prev"]) == (earlier["seq"] + 1, earlier["hash"])
    return records
