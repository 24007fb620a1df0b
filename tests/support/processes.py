"""Starting servers on loopback, waiting for them, and stopping them again."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

type Command = Sequence[str | Path]

_ports_given_out: set[int] = set()


def free_port() -> int:
    """A port that is free now and that this process has not promised to another server."""
    for _ in range(1000):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port: int = probe.getsockname()[1]
        if port not in _ports_given_out:
            _ports_given_out.add(port)
            return port
    raise OSError("no free port on loopback")


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition: Callable[[], object], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)


def bare_environment() -> dict[str, str]:
    """Without the machine's own proxy and certificate variables, which would hide a fault."""
    return {"PATH": os.environ["PATH"], "LANG": "C.UTF-8"}


@contextmanager
def serving(
    command: Command, log: Path, ready: Callable[[], bool], env: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server for the length of the block, which starts once `ready` holds."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={**bare_environment(), **(env or {})},
        )
    try:
        wait_until(lambda: process.poll() is not None or ready(), f"a server to start; see {log}")
        if process.returncode is not None:
            raise RuntimeError(f"{command[0]} exited with {process.returncode}:\n{log.read_text()}")
        yield process
    finally:
        process.terminate()
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def memory_bytes(pid: int, field: str) -> int:
    """A size from the process's status: VmRSS is what is resident now, VmHWM its peak."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024


def cpu_seconds(pid: int) -> float:
    """User and system time of all the process's threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
