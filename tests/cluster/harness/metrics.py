"""A pod's metrics, read from the node's network."""

import re
from collections import Counter

from . import node

OPERATOR_PORT = 8080
SIDECAR_PORT = 14101


def _samples(text: str, name: str, labels: dict[str, str]) -> list[tuple[str, float]]:
    lines = (line.rpartition(" ") for line in text.splitlines() if line.startswith(name))
    return [
        (series, float(value))
        for series, _, value in lines
        if series.partition("{")[0] == name and all(f'{key}="{labels[key]}"' in series for key in labels)
    ]


def sum_in(text: str, name: str, **labels: str) -> float:
    """The sum of the series with this name and these labels."""
    return sum(value for _, value in _samples(text, name, labels))


def buckets_in(text: str, name: str) -> Counter[float]:
    """How many of a histogram's observations are at most each bound."""
    counts: Counter[float] = Counter()
    for series, value in _samples(text, f"{name}_bucket", {}):
        counts[float(re.findall(r'\ble="([^"]+)"', series)[0])] += int(value)
    return counts


def quantile(share: float, buckets: dict[float, int]) -> float:
    """As Prometheus estimates it: observations are spread evenly over their bucket."""
    rank, lower, below = share * buckets[float("inf")], 0.0, 0
    for bound, count in sorted(buckets.items())[:-1]:
        if count >= rank:
            return lower + (bound - lower) * (rank - below) / (count - below)
        lower, below = bound, count
    return lower


def total(address: str, port: int, name: str, **labels: str) -> float:
    """Zero while the pod does not answer."""
    return sum_in(node.attempt("curl", "-sm", "5", f"http://{address}:{port}/metrics").stdout, name, **labels)
