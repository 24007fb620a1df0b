"""The cluster's life cycle, and commands on its network."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
CLUSTER = str(ROOT / "tests/tools/cluster")
KEEP = os.environ.get("CALLWARD_KEEP_CLUSTER") == "1"

type Result = subprocess.CompletedProcess[str]


def attempt(*command: str, stdin: str = "") -> Result:
    """Runs a command that is allowed to fail."""
    return subprocess.run(
        [CLUSTER, "run", *command],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


def run(*command: str, stdin: str = "") -> str:
    result = attempt(*command, stdin=stdin)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


@contextmanager
def background(*command: str) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(
        [CLUSTER, "run", *command], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def is_up() -> bool:
    return attempt("kubectl", "get", "--raw=/readyz", "--request-timeout=5s").returncode == 0


def control(*arguments: str) -> None:
    subprocess.run([CLUSTER, *arguments], check=True)


def build_and_load(script: str, archive: Path) -> None:
    subprocess.run([ROOT / script, archive], check=True)
    control("load", str(archive))
    archive.unlink()


@contextmanager
def api_server_paused() -> Iterator[None]:
    """Meanwhile kubectl hangs, but a command that was already running in a pod goes on."""
    control("pause")
    try:
        yield
    finally:
        control("resume")
