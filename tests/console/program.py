"""A `callward` command that serves the console."""

import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Page

from support.locations import built_program
from support.processes import Command, serving

LINK = re.compile(r"(http://127\.0\.0\.1:\d+)/#(\w+)\n")


@dataclass(frozen=True)
class Console:
    process: subprocess.Popen[bytes]
    log: Path
    origin: str
    token: str

    @property
    def link(self) -> str:
        return f"{self.origin}/#{self.token}"

    def open_oldest_call(self, page: Page) -> None:
        page.goto(self.link)
        page.locator(".row").first.click()


@contextmanager
def running_console(arguments: Command, log: Path, env: Mapping[str, str] | None = None) -> Iterator[Console]:
    command = [built_program("callward"), *arguments]
    with serving(command, log, lambda: bool(LINK.search(log.read_text())), env) as process:
        yield Console(process, log, *LINK.findall(log.read_text())[0])
