"""An AWS-like server that answers only requests with a valid Signature Version 4."""

import hashlib
import hmac
import re

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from interop.api_peers.server import Arrival

SECRET_KEY = "made-up-secret"


def is_signed(request: Arrival) -> bool:
    claim = dict(re.findall(r"(\w+)=([^, ]+)", request.headers["authorization"]))
    scope = claim["Credential"].partition("/")[2]
    fields = sorted(pair.partition("=")[::2] for pair in request.query.split("&") if pair)
    canonical = [
        request.method,
        request.path,
        "&".join(f"{name}={value}" for name, value in fields),
        "".join(f"{name}:{request.headers.get(name)}\n" for name in claim["SignedHeaders"].split(";")),
        claim["SignedHeaders"],
        _payload(request),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{SECRET_KEY}".encode()
    for text in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}"):
        key = hmac.digest(key, text.encode(), "sha256")
    return hmac.compare_digest(key.hex(), claim["Signature"])


def _payload(request: Arrival) -> str:
    declared = request.headers.get("x-amz-content-sha256", "")
    return declared if "UNSIGNED" in declared else hashlib.sha256(request.body).hexdigest()


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "http":
        request = scope["arrival"]
        empty = "{}" if "x-amz-target" in request.headers else "<Response/>"
        await Response(empty, 200 if is_signed(request) else 401)(scope, receive, send)
