"""Real clients and servers on either side of the real sidecar, on loopback."""
