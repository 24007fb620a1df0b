"""Requests that cost a proxy memory or time. Each comes at scale 1 and at scale 10."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice, product
from string import ascii_lowercase, digits

from bench.workloads import tool_call

# At scale 10 this is just inside the sidecar's limit of 8 MiB.
TENTH_OF_LIMIT = ((8 << 20) - 1000) // 10


@dataclass(frozen=True)
class Shape:
    """`may_pass` says whether forwarding such a request is a right answer at all."""

    arguments: Callable[[int], bytes]
    may_pass: bool = True
    compressed: bool = False
    slow: bool = False

    def body(self, tool: str, scale: int) -> bytes:
        call = tool_call(tool, self.arguments(scale))
        return gzip.compress(call, 6) if self.compressed else call


def _text(size: int) -> bytes:
    return b'{"limit":1,"query":"%b"}' % (b"x" * size)


def _nested(depth: int) -> bytes:
    return b'{"limit":1,"query":%b%b}' % (b"[" * depth, b"]" * depth)


def _keys(count: int) -> bytes:
    names = islice(product((ascii_lowercase + digits).encode(), repeat=4), count)
    return b'{"limit":1,%b}' % b",".join(b'"%b":0' % bytes(name) for name in names)


def _numbers(count: int) -> bytes:
    return b'{"limit":1,"query":[%b]}' % b",".join(b"%d" % number for number in range(count))


def _repeated(item: bytes, size: int) -> bytes:
    return b'{"limit":1,"query":[%b]}' % b",".join([item] * (size // (len(item) + 1)))


SHAPES = {
    "large": Shape(lambda scale: _text(scale * TENTH_OF_LIMIT)),
    "oversized": Shape(lambda scale: _text(scale * (9 << 20)), may_pass=False),
    "deep": Shape(lambda scale: _nested(scale * 100_000), may_pass=False),
    # 900,000 distinct keys are about as many as fit in 8 MiB.
    "keys": Shape(lambda scale: _keys(scale * 90_000)),
    "numbers": Shape(lambda scale: _numbers(scale * 100_000)),
    "objects": Shape(lambda scale: _repeated(b'{"b":0,"a":{}}', scale * TENTH_OF_LIMIT)),
    # Masking makes each of these longer in a record.
    "secrets": Shape(lambda scale: _repeated(b'{"token":0}', scale * TENTH_OF_LIMIT)),
    "compressed": Shape(lambda scale: _text(scale * TENTH_OF_LIMIT), compressed=True),
    "bomb": Shape(lambda scale: _text(scale * (16 << 20)), may_pass=False, compressed=True),
    "slow": Shape(lambda scale: _text(scale * TENTH_OF_LIMIT), slow=True),
}
