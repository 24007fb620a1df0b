"""A network of the test's own, for programs whose ports are fixed. Needs root."""

import fcntl
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager

SIOCSIFFLAGS = 0x8914
IFF_UP = 1


@contextmanager
def private_network() -> Iterator[None]:
    """Moves this thread, and what it starts, to a network that has nothing but loopback."""
    with open("/proc/thread-self/ns/net", "rb") as original:
        os.unshare(os.CLONE_NEWNET)
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            yield
        finally:
            os.setns(original, os.CLONE_NEWNET)
