"""Waiting for things that a cluster does in its own time."""

import time
from collections.abc import Callable

# A wait ends as soon as it can, so only a failure pays for this. It allows for a slow, busy machine.
PATIENCE = 180


def eventually[T](probe: Callable[[], T | None], what: str, seconds: float = PATIENCE) -> T:
    """Returns the probe's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.3)
    return result
