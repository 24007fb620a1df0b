"""The contracts that are measured, the payloads, and the sign that each contract was at work."""

import json
import time
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from support.sidecar import NO_PIN

type Json = dict[str, Any]

SIGNING_KEY = rsa.generate_private_key(65537, 2048)
USER = {"issuer": "https://login.example.com", "audience": "crm", "required": True}
KEY_SET = {
    "keys": [jwt.algorithms.RSAAlgorithm.to_jwk(SIGNING_KEY.public_key(), as_dict=True) | {"kid": "1"}]
}
CLAIMS = {"iss": USER["issuer"], "aud": "crm", "sub": "ada", "exp": int(time.time()) + 86400}
USER_TOKEN = jwt.encode(CLAIMS, jwt.Key.load(SIGNING_KEY, "RS256"), "RS256", {"kid": "1"})
SECRET = "sk_bench_51Hq8mVx41TnLw07KdZq8mVx41"

ROW = {
    "type": "object",
    "required": ["id"],
    "properties": {"id": {"type": "integer"}, "note": {"type": "string"}},
}
SCHEMA = {
    "type": "object",
    "required": ["query"],
    "properties": {
        "query": {"type": "string", "maxLength": 200},
        "limit": {"type": "integer", "maximum": 100},
        "rows": {"type": "array", "items": ROW},
    },
}
BUDGET = {"name": "hourly", "window": "1h", "calls": 10**9, "callsPerTool": 10**9}


@dataclass(frozen=True)
class Feature:
    """`large` is the side that carries the payload. A reply must have `shows`, and not `hides`."""

    large: str
    tool: Json = field(default_factory=dict)
    spec: Json = field(default_factory=dict)
    shows: str = '"isError":false'
    hides: str = "callward.dev/decision"
    decision: str = "allow"


CREDENTIAL = {"credentials": {"secret": "api", "key": "token"}}
BIND = {"bind": {"tenant": "'acme'"}}
PRECONDITION = {
    "name": "it",
    "tool": "check",
    "arguments": {"limit": "args.limit"},
    "test": "size(result.rows) > 0",
}
REDACTION = Feature("result", {"result": {"redact": ["secrets", "pii"]}}, shows="[masked]", hides="@example")
TOGETHER = Feature("call", {"arguments": SCHEMA, **BIND, **CREDENTIAL}, {"budgets": [BUDGET]})
FEATURES = {
    "Schema": Feature("call", {"arguments": SCHEMA}),
    "Binding": Feature("call", BIND),
    "End user": Feature("call", spec={"user": USER | {"keys": json.dumps(KEY_SET)}}),
    "Budget": Feature("call", spec={"budgets": [BUDGET]}),
    "Loop detection": Feature(
        "call", spec={"budgets": [{"name": "loops", "window": "1h", "repeats": 10**9}]}
    ),
    "Version": Feature("call", {"version": "2"}),
    "Pin": Feature("call", {"pin": NO_PIN}),
    "Precondition (one more call)": Feature("call", {"preconditions": [PRECONDITION]}),
    # wrk sends one request over and over, so it is the key that makes each call new.
    "Idempotency, a first call": Feature("call", {"idempotency": {"window": "1s", "key": "session.calls"}}),
    "Idempotency, a repeat": Feature("call", {"idempotency": {"window": "1h"}}, decision="audit"),
    "Credential": Feature("result", CREDENTIAL),
    "Time-out": Feature("result", {"timeout": "1m"}),
    "Fields": Feature("result", {"result": {"fields": ["rows.id", "rows.plan"]}}, hides="note"),
    "Redaction": REDACTION,
    "Untrusted": Feature("result", {"result": {"untrusted": True}}, shows="_callward"),
    "Compensation": Feature(
        "result", {"compensation": {"tool": "check", "arguments": {"id": "result.rows[0].id"}}}
    ),
}


def _row(number: int) -> Json:
    """Mostly words, dates and amounts. Each row has an address, and every tenth a phone number and a key."""
    note = f'Called on 2026-03-{number % 28 + 1:02} about order {48210 + number}, "urgent". '
    note += f"Wants a quote for {number % 90 + 5} seats at 1,299.50 a year, and the token limit raised."
    if number % 10 == 9:
        note += f" Ring +1 415 555 {number % 10000:04}; pasted ghp_{number:036} by mistake."
    return {
        "id": number,
        "name": "Ada Byron",
        "plan": "pro",
        "contact": f"ada{number}@example.com",
        "note": note,
    }


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def rows(size: int) -> list[Json]:
    """About this many bytes of JSON, and at least one row."""
    found: list[Json] = []
    for row in map(_row, count()):
        found.append(row)
        if (size := size - len(compact(row))) < 100:
            break
    return found


def prose(size: int) -> str:
    return "".join(f"{row['name']} <{row['contact']}> wrote: {row['note']}\n" for row in rows(size * 2))[
        :size
    ]
