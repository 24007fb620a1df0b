"""Running a client as an agent would, and reading what the sidecar made of its calls."""

import subprocess
from pathlib import Path

from support.sidecar import Sidecar


def run_agent(sidecar: Sidecar, *command: str | Path) -> str:
    env = sidecar.agent_environment()
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, f"{command[0]} exited with {done.returncode}:\n{done.stderr}"
    return done.stdout


def judged(sidecar: Sidecar) -> list[tuple[str, str]]:
    """Each recorded tool and decision. A client that ignored the proxy would leave this empty."""
    return [(record["tool"], record["decision"]) for record in sidecar.decisions()]


def verdicts(sidecar: Sidecar) -> list[str]:
    """The recorded decisions alone, for calls that match no tool."""
    return [record["decision"] for record in sidecar.decisions()]
