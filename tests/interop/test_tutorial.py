"""Runs the commands of docs/tutorial.md in one shell, and compares what they print."""

import re
import subprocess

from support.locations import REPOSITORY, built_program
from support.processes import bare_environment

END = "--- end of command, status"


def test_the_tutorial_runs_as_written(tmp_path):
    blocks = re.findall(r"```console\n(.*?)```", (REPOSITORY / "docs/tutorial.md").read_text(), re.S)
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks), re.M)
    assert len(steps) > 10
    script = "ip link set lo up\n" + "".join(f"{command}\necho {END} $?\n" for command, _ in steps)
    (tmp_path / "examples").symlink_to(REPOSITORY / "examples")
    environment = bare_environment()
    environment["PATH"] = f"{built_program('callward').parent}:{environment['PATH']}"

    # The tutorial's port is free in a network of its own, and nothing outlives the shell.
    printed = subprocess.run(
        ["unshare", "--net", "--pid", "--fork", "--kill-child", "bash", "-c", script],
        cwd=tmp_path,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=True,
    ).stdout

    results = re.findall(rf"(.*?){END} (\d+)\n", printed, re.S)
    for (command, expected), (output, status) in zip(steps, results, strict=True):
        assert status == "0", f"{command}\n{output}"
        pattern = ".*".join(map(re.escape, expected.split("…")))
        assert re.fullmatch(pattern, output, re.S), f"{command}\n{output}"
