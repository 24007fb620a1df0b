"""A pod's metrics, read from the node's network."""

from . import node

OPERATOR_PORT = 8080
SIDECAR_PORT = 14101


def sum_in(text: str, name: str, **labels: str) -> float:
    """The sum of the series with this name and these labels."""
    samples = (line.rpartition(" ") for line in text.splitlines() if line.startswith(name))
    return sum(
        float(value)
        for series, _, value in samples
        if series.partition("{")[0] == name and all(f'{key}="{labels[key]}"' in series for key in labels)
    )


def total(address: str, port: int, name: str, **labels: str) -> float:
    """Zero while the pod does not answer."""
    return sum_in(node.attempt("curl", "-sm", "5", f"http://{address}:{port}/metrics").stdout, name, **labels)
