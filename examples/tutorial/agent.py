"""Makes the calls that a model might choose. It knows nothing of Callward."""

import json
from urllib.error import HTTPError
from urllib.request import Request, urlopen

CALLS = [
    ("GET", "/orders/1001", None),
    ("POST", "/refunds", {"order": 1001, "amount": 40}),
    ("POST", "/refunds", {"order": 1002, "amount": 900}),
    ("DELETE", "/customers/77", None),
]

for method, path, arguments in CALLS:
    body = json.dumps(arguments).encode() if arguments else None
    headers = {"Content-Type": "application/json"}
    try:
        reply = urlopen(Request(f"http://localhost:8765{path}", body, headers, method=method))
    except HTTPError as refusal:
        reply = refusal
    print(method, path, reply.status, json.load(reply)["detail"])
