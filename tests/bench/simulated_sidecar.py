"""The sidecar's side of the feed, and nothing else of it.

It drives a bare TLS socket, because asyncio's TLS transport costs several times the time and memory.
"""

import asyncio
import re
import socket
import ssl
import time
from dataclasses import dataclass, field

from cluster.harness.replicas import HOST

LENGTH = re.compile(rb"content-length: (\d+)")
TAG = re.compile(rb"etag: (\S+)")


@dataclass
class Change:
    """Collects the times at which sidecars acknowledge a bundle that holds the marker."""

    marker: bytes
    expected: int
    times: list[float] = field(default_factory=list)
    done: asyncio.Future[None] = field(default_factory=asyncio.Future)

    def saw(self, bundle: bytes) -> None:
        if self.marker in bundle and not self.done.done():
            self.times.append(time.perf_counter())
            if len(self.times) == self.expected:
                self.done.set_result(None)


@dataclass
class Feed:
    address: str
    tls: ssl.SSLContext
    change: Change
    retries: int = 0


class SimulatedSidecar:
    def __init__(self, feed: Feed, token: str) -> None:
        self.feed = feed
        self.head = f"GET /v1/bundle HTTP/1.1\r\nhost: {HOST}\r\nauthorization: Bearer {token}\r\n".encode()
        self.tag = b""

    def connect(self) -> None:
        plain = socket.create_connection((self.feed.address, 8443))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        plain.setblocking(False)
        self.socket = self.feed.tls.wrap_socket(plain, server_hostname=HOST, do_handshake_on_connect=False)
        self.received, self.is_secure = b"", False
        asyncio.get_running_loop().add_reader(self.socket.fileno(), self._advance)
        self._advance()

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self.socket.fileno())
        self.socket.close()

    def _advance(self) -> None:
        try:
            if self.is_secure:
                self._read()
            else:
                self.socket.do_handshake()
                self.is_secure = True
                self._ask()
        except ssl.SSLWantReadError:
            pass
        except OSError as error:
            # A real sidecar would try again, but here that would hide a failure.
            asyncio.get_running_loop().remove_reader(self.socket.fileno())
            if not self.feed.change.done.done():
                self.feed.change.done.set_exception(error)

    def _ask(self) -> None:
        self.socket.sendall(
            b"%bif-none-match: %b\r\ncallward-enforcing: %b\r\n\r\n" % (self.head, self.tag, self.tag)
        )

    def _read(self) -> None:
        # As large as a TLS record, so that none is left half read where the event loop cannot see it.
        if not (more := self.socket.recv(16384)):
            raise ConnectionError("the operator closed the connection")
        self.received += more
        head, is_whole, body = self.received.partition(b"\r\n\r\n")
        length = LENGTH.search(head)
        if not is_whole or (length and len(body) < int(length[1])):
            return
        self.received = b""
        if tag := TAG.search(head):
            self.tag = tag[1]
        elif head.startswith(b"HTTP/1.1 503"):
            # The token's review timed out, which the sidecar waits out too.
            self.feed.retries += 1
            asyncio.get_running_loop().call_later(1, self._ask)
            return
        elif not head.startswith(b"HTTP/1.1 304"):
            raise ConnectionError(f"the operator answered {head!r} {body!r}")
        self._ask()
        self.feed.change.saw(body)
