"""Debian's Postgres, on loopback. Use it in a private network."""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from support.processes import serving, wait_until

URL = "postgres://postgres@127.0.0.1/postgres"
AS_POSTGRES = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups", "env", "--chdir=/"]


class Postgres:
    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack = folder, stack
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        shutil.chown(folder, "postgres")
        initdb = [str(self.programs / "initdb"), "--no-sync", "--auth=trust", "--locale=C.UTF-8"]
        subprocess.run([*AS_POSTGRES, *initdb, folder / "data"], check=True, capture_output=True)
        self.start()

    def start(self) -> None:
        def is_ready() -> bool:
            return subprocess.run([self.programs / "pg_isready", "-qh", "127.0.0.1"]).returncode == 0

        server = [str(self.programs / "postgres"), "-D", str(self.folder / "data"), "-k", str(self.folder)]
        self.process = self.stack.enter_context(
            serving([*AS_POSTGRES, *server], self.folder / "log", is_ready)
        )

    def kill(self) -> None:
        """The server and all its processes at once, without warning."""
        server = self.process.pid
        os.kill(server, signal.SIGSTOP)
        os.waitid(os.P_PID, server, os.WSTOPPED)
        everyone = [int(entry.name) for entry in Path("/proc").glob("[0-9]*")]
        children = [pid for pid in everyone if _state_and_parent(pid)[1] == server]
        for pid in [*children, server]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()
        wait_until(lambda: all(_state_and_parent(pid)[0] == "Z" for pid in children), "Postgres to end")

    def stop(self) -> None:
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()


def _state_and_parent(pid: int) -> tuple[str, int]:
    """A process that is gone counts as a zombie."""
    try:
        state, parent, *_ = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    except (OSError, ValueError):
        return "Z", 0
    return state, int(parent)


@contextmanager
def running_postgres() -> Iterator[Postgres]:
    # Not under pytest's folder, which other users cannot enter.
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        postgres = Postgres(Path(folder), stack)
        try:
            yield postgres
        finally:
            postgres.stop()
