import getpass
import json
import os
import re
import signal
import subprocess

import pytest
from playwright.sync_api import expect

from console.agent import on_behalf_of
from console.browser import button, tab_to
from console.program import running_console
from support.locations import built_program
from support.processes import wait_until


def test_a_click_on_approve_completes_the_held_call(page, agent, console):
    page.goto(console.link)
    expect(page.get_by_text("All clear")).to_be_visible()
    expect(page.locator("#identity")).to_contain_text(getpass.getuser())
    call = agent.ask("refund", '{"amount":120}')
    page.locator(".row").click()
    expect(page.locator("#score")).to_have_text("55")
    widths = [bar.bounding_box()["width"] for bar in page.locator(".fill").all()]
    assert [round(25 * width / max(widths)) for width in widths] == [10, 25, 10, 10, 0]
    button(page, "Approve").click()
    assert call.result() == (200, '{"amount":120}')
    expect(page.locator("#votes")).to_contain_text(f"Approved by {getpass.getuser()}")
    button(page, "Recently decided").click()
    expect(page.locator(".row")).to_contain_text("Let through")


def test_a_click_on_reject_tells_the_agent_why(page, agent, console):
    call = agent.ask("refund")
    console.open_oldest_call(page)
    page.get_by_role("textbox", name="Reason").fill("It was refunded yesterday.")
    button(page, "Reject").click()
    status, body = call.result()
    assert status == 403
    assert "It was refunded yesterday." in body


def test_an_approver_sees_what_the_contract_adds_and_only_where_there_is_one(page, agent, console):
    agent.ask("credit", '{"amount":5}', **on_behalf_of("user-7"), **{"x-tenant": "<b>north</b>"})
    [file] = agent.approvals()
    agent.ask("refund")
    show = [built_program("callward"), "approvals", "show", file.stem, "--state-dir", agent.state_dir]
    printed = subprocess.check_output(show, text=True)
    console.open_oldest_call(page)
    for part, label, text in [
        ("#description", "Purpose", "Credits a paid invoice."),
        ("#facts", "Version", "2.1"),
        ("#facts", "For user", "user-7"),
        ("#headers", "Headers", '"x-tenant": "<b>north</b>"'),
        ("#preview", "Preview", '"total": 9007199254740993'),
    ]:
        expect(page.locator(part)).to_be_visible()
        expect(page.locator(part)).to_contain_text(text)
        assert text in printed.partition(f"\n{label} ")[2], printed
    page.locator(".row", has_text="refund").click()
    expect(page.locator("#description, #headers-title, #preview-title").filter(visible=True)).to_have_count(0)
    expect(page.locator("#facts")).not_to_contain_text(re.compile("user|version"))


def test_the_keyboard_alone_approves_and_rejects(page, agent, console):
    refund, deploy = agent.ask("refund"), agent.ask("deploy")
    page.goto(console.link)
    expect(page.locator(".row")).to_have_count(2)
    tab_to(page, page.locator(".row").first)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    tab_to(page, page.get_by_role("textbox", name="Reason"))
    page.keyboard.type("Not today.\n")
    tab_to(page, button(page, "Reject"))
    page.keyboard.press("Enter")
    assert "Not today." in deploy.result()[1]
    expect(page.locator("#next")).to_be_visible()
    tab_to(page, page.locator("#next"))
    page.keyboard.press("Enter")
    expect(button(page, "Approve")).to_be_enabled()
    tab_to(page, button(page, "Approve"))
    page.keyboard.press("Space")
    assert refund.result()[0] == 200


@pytest.mark.parametrize("approval", [{"quorum": 2}])
def test_one_person_cannot_approve_twice(page, agent, console):
    call = agent.ask("refund")
    console.open_oldest_call(page)
    button(page, "Approve").click()
    expect(page.locator("#outlook")).to_have_text("A second person must approve before it runs.")
    expect(button(page, "Approve")).to_be_disabled()
    assert not call.done()


@pytest.mark.parametrize("approval", [{"groups": ["finance"]}])
def test_a_refusal_is_shown_and_keeps_the_reason(page, agent, console):
    agent.ask("refund")
    console.open_oldest_call(page)
    page.get_by_role("textbox", name="Reason").fill("Looks right.")
    button(page, "Approve").click()
    expect(page.locator("#refusal")).to_contain_text("is not in any of the approver groups finance.")
    expect(page.get_by_role("textbox", name="Reason")).to_have_value("Looks right.")


def test_a_name_that_now_means_another_request_is_not_approved(page, agent, console):
    agent.ask("refund")
    console.open_oldest_call(page)
    [file] = agent.approvals()
    entry = json.loads(file.read_text())
    entry["spec"]["askedAt"] = "2020-01-01T00:00:00Z"

    def replace_it_on_the_way(route):
        file.write_text(json.dumps(entry))
        route.continue_()

    page.route("**/api/answer", replace_it_on_the_way)
    button(page, "Approve").click()
    expect(page.locator("#refusal")).to_contain_text("another request than the one you saw")
    assert json.loads(file.read_text()) == entry


def test_the_demo_opens_a_browser_and_prints_what_was_decided(page, tmp_path):
    opener, opened = tmp_path / "xdg-open", tmp_path / "opened"
    opener.write_text(f'#!/bin/sh\necho "$1" >"{opened}"\n')
    opener.chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with running_console(["demo", "--console"], tmp_path / "demo.log", path) as demo:
        wait_until(lambda: opened.exists() and opened.read_text(), "the browser to be opened")
        page.goto(opened.read_text().strip())
        page.locator(".row", has_text="deploy_service").click()
        button(page, "Approve").click()
        page.locator("#next").click()
        page.get_by_role("textbox", name="Reason").fill("Too many people.")
        button(page, "Reject").click()
        wait_until(lambda: "Press Ctrl-C" in demo.log.read_text(), "both calls to end")
        button(page, "Decisions").click()
        expect(page.locator("#log .badge")).to_have_count(6)
        page.locator("#log .row", has_text="deploy_service").click()
        expect(page.locator("#story")).to_contain_text("roll_back_service on ops would undo it.")
        demo.process.send_signal(signal.SIGINT)
        assert demo.process.wait(60) == 0
    for line in ("agent sees: deployed checkout", "reason: Too many people.", "size, deploy_service."):
        assert line in demo.log.read_text()
