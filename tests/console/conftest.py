import pytest
from playwright.sync_api import expect, sync_playwright

from console.agent import running_agent
from console.browser import checked_page, launch
from console.program import running_console

expect.set_options(timeout=30_000)


@pytest.fixture(scope="session")
def driver():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="session")
def browser(driver):
    return launch(driver)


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
    arguments = ["console", "--no-open", "--state-dir", agent.state_dir, "--audit-file", agent.audit_file]
    with running_console(arguments, tmp_path / "console.log") as running:
        yield running


@pytest.fixture
def page(browser):
    with checked_page(browser) as opened:
        yield opened
