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

    return eventually(found, f"{policy} to report {reason} {about}")[0]


def await_report(text: str, *arguments: str) -> node.Result:
    """The first run of `callward status` that prints the text."""

    def shown() -> node.Result | None:
        result = command_line(*arguments)
        return result if text in result.stdout else None

    return eventually(shown, f"callward status to say {text}")


def command_line(*arguments: str) -> node.Result:
    """Runs the `callward status` that was built along with the image."""
    program = built_program("callward", "debug" if os.environ.get("PROFILE") == "dev" else "release")
    return node.attempt(str(program), "status", *arguments)
