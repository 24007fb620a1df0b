"""A sidecar's audit records, read from its container's log."""

import json

from .kubectl import Manifest
from .pods import SIDECAR, Pod
from .waiting import eventually


def records(pod: Pod, **fields: object) -> list[Manifest]:
    # The log also holds the sidecar's standard error, which is never JSON.
    lines = [json.loads(line) for line in pod.logs(SIDECAR).splitlines() if line.startswith("{")]
    return [line for line in lines if all(line.get(key) == fields[key] for key in fields)]


def decision(pod: Pod, **fields: object) -> Manifest:
    """The latest decision with these fields. The runtime writes the log a little late."""
    found = eventually(lambda: records(pod, type="decision", **fields), f"a decision with {fields}")
    return found[-1]
