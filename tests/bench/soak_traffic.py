"""The soak's policy, its calls, and what each call must come to."""

import http.client
import json
import random
import ssl
import threading
import time
from contextlib import closing
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from support.sidecar import Sidecar

SECRET = "soak-Hq8mVx41TnLw07KdZq8mVx41"
TENANT = "acme"
TOOLS: dict[str, dict[str, Any]] = {
    "lookup": {},
    "person": {"dataClass": "customer_pii", "result": {"redact": ["pii"]}},
    "purge": {"action": "delete"},
    "search": {"arguments": {"type": "object", "properties": {"limit": {"type": "integer", "maximum": 100}}}},
    "account": {"bind": {"tenant": f"'{TENANT}'"}},
    "submit": {"idempotency": {"window": "20s"}},
    "export": {},
    "switched": {},
}


@dataclass(frozen=True)
class Case:
    tool: str
    decision: str
    reason: str
    arguments: dict[str, object] = field(default_factory=dict)


STATELESS = [
    Case("lookup", "allow", "low_risk"),
    Case("person", "audit", "sensitive_data"),
    Case("purge", "deny", "deletes"),
    Case("unlisted", "deny", "unknown_tool"),
    Case("search", "allow", "low_risk", {"limit": 50, "text": "a longer body " * 6000}),
    Case("search", "deny", "invalid_arguments", {"limit": 500}),
    Case("account", "allow", "low_risk"),
    Case("account", "deny", "binding_mismatch", {"tenant": "another"}),
]


@dataclass(frozen=True)
class Route:
    protocol: str
    scheme: str
    port: int

    def server(self) -> dict[str, object]:
        tools = [{"name": name, "action": "read", **fields} for name, fields in TOOLS.items()]
        if self.protocol == "http":
            for tool in tools:
                tool |= {"method": "GET" if tool["name"] == "lookup" else "POST", "path": f"/{tool['name']}"}
        return {
            "name": f"{self.protocol}-over-{self.scheme}",
            "protocol": self.protocol,
            "url": f"{self.scheme}://127.0.0.1:{self.port}/{'mcp' if self.protocol == 'mcp' else 'api'}",
            "dataClass": "internal",
            "credentials": {"secret": "api", "key": "token"},
            "tools": tools,
        }


def rules(is_switched_off: bool, edit: int) -> list[dict[str, object]]:
    """The name changes each time, so that nothing keyed by it can pile up unnoticed."""
    when = "true" if is_switched_off else "false"
    return [{"name": f"edit-{edit}", "match": {"tools": ["switched"]}, "when": when, "decision": "deny"}]


@dataclass(frozen=True, slots=True)
class Call:
    id: str
    case: Case
    marker: str
    # Whether the server must have seen it, which it has not if it was away.
    arrived: bool
    failed: bool


@dataclass
class Traffic:
    sidecar: Sidecar
    routes: list[Route]
    budget_left: int
    calls: list[Call] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    is_switched_off: bool = False
    # Odd while the server is being restarted.
    outages: int = 0
    # Held for edits and restarts, and for the calls whose decision depends on their order.
    steady: threading.Lock = field(default_factory=threading.Lock)
    stopping: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self.numbers = count()
        self.trust = ssl.create_default_context(cafile=self.sidecar.ca_bundle)

    def act_as_agent(self, seed: int, pause: float) -> None:
        chance = random.Random(seed)
        while not self.stopping.is_set():
            route = chance.choice(self.routes)
            try:
                with closing(self._connect(route)) as connection:
                    for _ in range(chance.randint(1, 40)):
                        self._take_step(connection, route, chance)
                        time.sleep(pause)
            except Exception as error:
                self.faults.append(f"{route}: {error!r}")
                time.sleep(pause)

    def _connect(self, route: Route) -> http.client.HTTPConnection:
        if route.scheme == "http":
            return http.client.HTTPConnection("127.0.0.1", self.sidecar.port, timeout=60)
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self.sidecar.port, timeout=60, context=self.trust
        )
        connection.set_tunnel("127.0.0.1", route.port)
        return connection

    def _take_step(self, connection: http.client.HTTPConnection, route: Route, chance: random.Random) -> None:
        marker = f"m{next(self.numbers)}"
        if chance.random() < 0.7 or not self.steady.acquire(blocking=False):
            self._call(connection, route, chance.choice(STATELESS), marker)
            return
        try:
            for case in self._in_order(chance.choice(["submit", "export", "switched"])):
                self._call(connection, route, case, marker)
        finally:
            self.steady.release()

    def _in_order(self, tool: str) -> list[Case]:
        allowed = Case(tool, "allow", "low_risk")
        if tool == "submit":
            return [allowed, Case(tool, "audit", "repeat")]
        if tool == "switched":
            return [Case(tool, "deny", "rule") if self.is_switched_off else allowed]
        self.budget_left -= 1
        return [allowed if self.budget_left >= 0 else Case(tool, "deny", "budget_spent")]

    def _call(self, connection: http.client.HTTPConnection, route: Route, case: Case, marker: str) -> None:
        outages = self.outages
        _send(connection, route, case, marker)
        reply = connection.getresponse()
        body = reply.read().decode()
        goes_out = case.decision != "deny" and case.reason != "repeat"
        # An MCP tool whose result is shaped gets an error result instead of the 502.
        is_unanswered = reply.status == 502 or (case.tool == "person" and "was let through, but" in body)
        failed = goes_out and is_unanswered and (outages % 2 == 1 or outages != self.outages)
        self.calls.append(
            Call(reply.headers["Callward-Decision-Id"], case, marker, goes_out and not failed, failed)
        )
        if case.decision == "deny":
            status = 200 if route.protocol == "mcp" else 429 if case.reason == "budget_spent" else 403
            is_right = reply.status == status and case.reason in body
        else:
            is_masked = "ada@example.com" not in body
            is_right = failed or (
                reply.status == 200 and marker in body and is_masked == (case.tool == "person")
            )
        if not is_right or SECRET in body or reply.headers["Callward-Decision"] != case.decision:
            self.faults.append(
                f"{route}: {case.tool} must be {case.reason}, but got {reply.status} {body[:300]}"
            )


def _send(connection: http.client.HTTPConnection, route: Route, case: Case, marker: str) -> None:
    # The server answers in the form that comes first.
    forms = ["application/json", "text/event-stream"][:: 1 if int(marker[1:]) % 2 else -1]
    headers = {
        "Host": f"127.0.0.1:{route.port}",
        "Content-Type": "application/json",
        "Accept": ", ".join(forms),
    }
    arguments = {"marker": marker, **case.arguments}
    if route.protocol == "mcp":
        params = {"name": case.tool, "arguments": arguments}
        message = {"jsonrpc": "2.0", "id": int(marker[1:]), "method": "tools/call", "params": params}
        connection.request("POST", "/mcp", json.dumps(message), headers)
    elif case.tool == "lookup":
        connection.request("GET", f"/api/lookup?marker={marker}", headers={"Host": headers["Host"]})
    else:
        connection.request("POST", f"/api/{case.tool}", json.dumps(arguments), headers)
