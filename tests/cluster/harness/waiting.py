"""Waiting for things that a cluster does in its own time."""

import time
from collections.abc import Callable


def eventually[T](probe: Callable[[], T | None], what: str, seconds: float = 60) -> T:
    """Returns the probe's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.3)
    return result
