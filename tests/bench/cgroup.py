"""A memory cgroup for one process, as a container's limit would be. Making one needs root."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.processes import Command

ROOT = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class MemoryCgroup:
    folder: Path
    peak_file: str

    @property
    def launcher(self) -> Command:
        """Joins before the program starts, so that all of its memory is charged."""
        return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', self.folder / "cgroup.procs"]

    def peak_bytes(self) -> int:
        """Includes page cache, which the kernel gives back before it kills."""
        return int((self.folder / self.peak_file).read_text())


def _parent() -> tuple[Path, bool]:
    """Where to make the cgroup, as near to our own as can be, and whether that is cgroup v1."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" in own:
        return ROOT / "memory" / own["memory"].lstrip("/"), True
    # In v2 a cgroup that holds processes cannot hand the controller down.
    start = ROOT / own[""].lstrip("/")
    for folder in (start, *start.parents):
        if folder.is_relative_to(ROOT) and "memory" in (folder / "cgroup.subtree_control").read_text():
            return folder, False
    raise OSError("no cgroup here hands down the memory controller")


@contextmanager
def memory_cgroup(limit_bytes: int) -> Iterator[MemoryCgroup]:
    parent, is_v1 = _parent()
    folder = parent / f"callward-limits-{os.getpid()}"
    folder.mkdir()
    try:
        (folder / ("memory.limit_in_bytes" if is_v1 else "memory.max")).write_text(str(limit_bytes))
        no_swap = folder / ("memory.swappiness" if is_v1 else "memory.swap.max")
        if no_swap.exists():
            no_swap.write_text("0")
        yield MemoryCgroup(folder, "memory.max_usage_in_bytes" if is_v1 else "memory.peak")
    finally:
        folder.rmdir()
