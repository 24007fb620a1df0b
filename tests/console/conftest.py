import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from console.agent import running_agent
from console.program import running_console

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH: run tests/tools/install"
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=[only_loopback, "--no-proxy-server", "--disable-quic"]
        )


@pytest.fixture
def approval():
    """The policy's approval settings, for a test to parametrize."""
    return {}


@pytest.fixture
def agent(tmp_path, approval):
    with running_agent(tmp_path / "sidecar", approval) as running:
        yield running


@pytest.fixture
def console(tmp_path, agent):
    arguments = ["console", "--no-open", "--state-dir", agent.state_dir]
    with running_console(arguments, tmp_path / "console.log") as running:
        yield running


@pytest.fixture
def page(browser):
    """Fails its test if a script throws or the Content-Security-Policy has to step in."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []
