"""What a policy's status and `callward status` report."""

import os

from support.locations import built_program

from . import node
from .kubectl import Namespace
from .waiting import eventually


def await_problem(namespace: Namespace, policy: str, reason: str, about: str = "") -> str:
    """The message of the first such problem, once the status has one."""

    def found() -> list[str]:
        problems = namespace.get(policy).get("status", {}).get("problems", [])
        return [one["message"] for one in problems if one["reason"] == reason and about in one["message"]]

    return eventually(found, f"{policy} to report {reason} {about}", seconds=40)[0]


def command_line(*arguments: str) -> node.Result:
    """Runs the `callward status` that was built along with the image."""
    program = built_program("callward", "debug" if os.environ.get("PROFILE") == "dev" else "release")
    return node.attempt(str(program), "status", *arguments)
