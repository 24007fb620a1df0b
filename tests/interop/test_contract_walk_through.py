"""Runs the console blocks of docs/crm.md in one shell, and compares what they print."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress

from support.locations import REPOSITORY, built_program
from support.processes import bare_environment, free_port

SEPARATOR = "\x1e"


def steps(page):
    """Each command and its output, in which … stands for any text."""
    blocks = "".join(re.findall(r"```console\n(.*?)```", page, re.DOTALL))
    return [step.partition("\n")[::2] for step in re.split(r"^\$ ", blocks, flags=re.MULTILINE)[1:]]


def on_free_ports(page):
    crm, proxy, admin = free_port(), free_port(), free_port()
    ports = {"8080": crm, "14100": proxy, "14101": admin}
    page = re.sub(r"(?<!crm:)\b(8080|1410[01])\b", lambda port: str(ports[port[0]]), page)
    addresses = f"--listen 127.0.0.1:{proxy} --admin 127.0.0.1:{admin}"
    return page.replace("$ callward-sidecar ", f"$ callward-sidecar {addresses} ")


def test_every_command_prints_what_the_page_says(tmp_path):
    shutil.copytree(REPOSITORY / "examples/crm", tmp_path / "crm")
    expected = steps(on_free_ports((REPOSITORY / "docs/crm.md").read_text()))
    script = "".join(f"{command}\nprintf '{SEPARATOR}'\n" for command, _ in expected)
    env = bare_environment()
    env["PATH"] = f"{built_program('callward').parent}:{env['PATH']}"
    with subprocess.Popen(
        ["bash", "-c", script], cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True, process_group=0
    ) as shell:
        try:
            printed = shell.communicate(timeout=120)[0].split(SEPARATOR)[:-1]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)

    assert len(expected) > 30
    wrong = [
        f"$ {command}\n{output}"
        for (command, wanted), output in zip(expected, printed, strict=True)
        if not re.fullmatch(re.escape(wanted.strip()).replace("…", ".*"), output.strip(), re.DOTALL)
    ]
    assert not wrong, "".join(wrong)
