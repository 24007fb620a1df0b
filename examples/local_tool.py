"""A decorator that asks the sidecar before a tool runs inside the agent's own process.

    @guarded
    def delete_file(path: str) -> None: ...

    delete_file(path="/tmp/a")  # by keyword; raises PermissionError unless the policy lets it run

The policy lists the function's name:

    servers:
      - {name: files, protocol: local, dataClass: internal, tools: [{name: delete_file, action: delete}]}
"""

import json
import os
from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

SIDECAR = os.environ.get("CALLWARD_URL", "http://127.0.0.1:14100")
Result = TypeVar("Result")


def guarded(tool: Callable[..., Result]) -> Callable[..., Result]:  # noqa: UP047, for Python before 3.12
    @wraps(tool)
    def ask_first(**arguments: object) -> Result:
        question = json.dumps({"tool": tool.__name__, "arguments": arguments}).encode()
        request = Request(f"{SIDECAR}/v1/decide", question, {"Content-Type": "application/json"})
        try:
            # Straight to the sidecar, whatever HTTP_PROXY says. An escalated call waits here.
            with build_opener(ProxyHandler({})).open(request) as reply:
                answer = json.load(reply)
        except HTTPError as refusal:
            raise PermissionError(json.load(refusal)["detail"]) from None
        return tool(**answer["arguments"])  # with the values that the policy binds

    return ask_first
