"""Chromium, kept to loopback, and what a person does in it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, Locator, Page, Playwright


def launch(driver: Playwright, program: Path | None = None) -> Browser:
    chromium = program or shutil.which("chromium")
    assert chromium, "chromium is not on PATH: run tests/tools/install"
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    return driver.chromium.launch(
        executable_path=chromium, args=[only_loopback, "--no-proxy-server", "--disable-quic"]
    )


@contextmanager
def checked_page(browser: Browser) -> Iterator[Page]:
    """Fails its test if a script throws or the Content-Security-Policy has to step in."""
    lines: list[str] = []
    errors: list[object] = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: lines.append(line.text))
        yield page
    assert errors + [line for line in lines if "Content Security Policy" in line] == []


def button(page: Page, name: str) -> Locator:
    return page.get_by_role("button", name=name, exact=True)


def tab_to(page: Page, target: Locator) -> None:
    for _ in range(20):
        page.keyboard.press("Tab")
        if target.evaluate("target => target === document.activeElement"):
            return
    raise AssertionError(f"Tab never reaches {target}")
