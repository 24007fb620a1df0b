import getpass
import json
import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from console.agent import on_behalf_of
from console.browser import button, tab_to
from console.program import running_console
from support.locations import built_program


def open_decisions(page, console):
    page.goto(console.link)
    button(page, "Decisions").click()
    return page.locator("#log .row")


def type_filter(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Enter")


def stage(page, title):
    return page.locator(".stage", has=page.get_by_role("heading", name=title, exact=True))


@pytest.fixture
def history(tmp_path, agent):
    """A console on a file alone. Three hours ago 15 of 60 calls were denied, and just now 1 of 1."""
    agent.call("invoice")
    agent.call("wipe", "{}")
    allowed, denied = agent.await_decisions(2)
    then = (datetime.now(UTC) - timedelta(hours=3)).isoformat()
    lines = [
        {**line, "time": then, "id": f"old-{at}"} for at, line in enumerate([allowed] * 45 + [denied] * 15)
    ]
    lines += [denied, {**denied, "id": "shadow", "mode": "shadow"}]
    file = tmp_path / "history.jsonl"
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    with running_console(["console", "--no-open", "--audit-file", file], tmp_path / "history.log") as running:
        yield running


@pytest.mark.parametrize("approval", [{"hold": "0s"}])
def test_rates_and_rows_follow_the_calls_and_the_filters(page, agent, console):
    for _ in range(5):
        agent.call("invoice")
    agent.call("wipe", "{}")
    agent.call("wipe", "{}", **{"callward-session": "s-1"})
    agent.call("refund", "{}")
    rows, totals = open_decisions(page, console), page.locator("#totals dd")
    expect(totals).to_have_text(["25% 2 calls", "12.5% 1 call", "0% 0 calls", "62.5% 5 calls"])
    expect(rows.locator(".badge")).to_have_text(["escalate"] + ["deny"] * 2 + ["allow"] * 5)
    page.locator("[name=decision]").select_option("Deny or escalate")
    expect(rows.locator("strong")).to_have_text(["refund", "wipe", "wipe"])
    expect(totals.first).to_have_text("25% 2 calls")
    type_filter(page, "Tool", "wipe")
    expect(totals.first).to_have_text("100% 2 calls")
    button(page, "More filters").click()
    type_filter(page, "Session", "s-1")
    expect(rows).to_have_count(1)
    type_filter(page, "Server", "other")
    expect(page.get_by_text("No decisions match")).to_be_visible()
    button(page, "Clear filters").click()
    expect(rows).to_have_count(8)
    page.reload()
    expect(rows).to_have_count(8)


def test_a_story_runs_from_the_proposal_to_the_compensation(page, agent, console):
    call = agent.ask("credit", '{"amount":9007199254740993}', **on_behalf_of("user-7"))
    console.open_oldest_call(page)
    button(page, "Approve").click()
    assert call.result()[0] == 200
    button(page, "See how it ran").click()
    told = {
        "Proposed": r'Credits a paid invoice\..*user-7.*"amount": 9007199254740993',
        "Checked": r"Risk score55.*preconditions/paid of \S+: met",
        "Decided": "escalate In production",
        "Approval": f"Approved by ?{re.escape(getpass.getuser())}",
        "Ran": "Status200",
        "Compensation": r'refund on shop would undo it.*/refund.*"amount": 9007199254740993',
    }
    expect(page.locator(".stage h3")).to_have_text(list(told))
    for title, text in told.items():
        expect(stage(page, title)).to_contain_text(re.compile(text, re.DOTALL))
    button(page, "See its read").click()
    expect(page.locator("#story-title")).to_have_text("invoice")


def test_the_keyboard_alone_narrows_the_chart_pages_back_and_reads_a_story(page, history):
    page.goto(history.link)
    rows = page.locator("#log .row")
    expect(rows).to_have_count(1)
    tab_to(page, page.locator("[name=period]"))
    page.keyboard.press("ArrowDown")
    expect(page.locator("#totals dd").first).to_have_text("26.2% 16 calls")
    tab_to(page, page.get_by_role("slider"))
    page.keyboard.press("Home")
    for _ in range(47):
        if "60 calls" not in page.locator("#readout").inner_text():
            page.keyboard.press("ArrowRight")
    expect(page.locator("#readout")).to_contain_text("60 calls, 25% denied, 0% escalated")
    heights = page.locator("#rates circle.deny").evaluate_all(
        "dots => dots.map(dot => dot.getAttribute('cy'))"
    )
    assert heights == ["75%", "0%"]
    page.keyboard.press("Enter")
    expect(button(page, "Show the whole period")).to_be_visible()
    tab_to(page, rows.first)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(stage(page, "Decided")).to_contain_text("old-58")
    expect(stage(page, "Not run")).to_be_visible()
    page.keyboard.press("Escape")
    expect(rows.nth(1)).to_be_focused()
    button(page, "Show older decisions").press("Enter")
    expect(rows).to_have_count(60)
    expect(rows.nth(50)).to_be_focused()
    expect(button(page, "Show older decisions")).to_be_hidden()


def test_a_file_alone_has_shadow_decisions_apart_and_no_queue(page, history):
    page.goto(history.link)
    button(page, "More filters").click()
    page.locator("[name=mode]").select_option("Shadow")
    page.locator("#log .row", has_text="would deny").click()
    expect(stage(page, "Not enforced")).to_be_visible()
    type_filter(page, "Open by id", "old-0")
    expect(page.locator("#story-title")).to_have_text("invoice")
    type_filter(page, "Open by id", "other")
    expect(page.locator("#story-trouble")).to_contain_text("There is no decision other in")
    button(page, "Approvals").click()
    expect(page.get_by_text("This console shows no approvals")).to_be_visible()


def test_a_list_in_use_holds_still_and_offers_what_is_newer(page, agent, console):
    agent.call("invoice")
    rows = open_decisions(page, console)
    rows.focus()
    agent.call("wipe", "{}")
    expect(button(page, "Show newer decisions")).to_be_visible()
    expect(rows).to_be_focused()
    button(page, "Show newer decisions").click()
    expect(rows.locator("strong")).to_have_text(["wipe", "invoice"])


def test_a_phone_shows_the_agents_long_text_as_text_without_sideways_scroll(page, agent, console):
    scrolls_sideways = """[...document.querySelectorAll("html, .bar, #overview, #story, pre")]
        .some(box => box.scrollWidth > box.clientWidth)"""
    note = json.dumps({"a": "<img src=x>\u202e", "b": "w" * 100_000}, ensure_ascii=False)
    agent.call("wipe", note, **{"callward-session": "<b>bold</b>"})
    agent.call("w" * 2000)
    page.set_viewport_size({"width": 320, "height": 640})
    rows = open_decisions(page, console)
    button(page, "More filters").click()
    expect(rows).to_have_count(2)
    assert not page.evaluate(scrolls_sideways)
    rows.last.click()
    for text in ("<b>bold</b>", r"<img src=x>\u{202e}", "w… [cut: callward audit export has all of it]"):
        expect(stage(page, "Proposed")).to_contain_text(text)
    expect(page.locator("b, img[src=x]")).to_have_count(0)
    assert not page.evaluate(scrolls_sideways)
    button(page, "Close").click()
    expect(rows.last).to_be_focused()


def test_a_missing_file_is_named_and_read_once_it_is_back(page, agent, console):
    agent.call("invoice")
    moved = agent.audit_file.rename(agent.audit_file.with_name("moved"))
    rows = open_decisions(page, console)
    expect(page.locator("#unreadable")).to_contain_text(f"Cannot read {agent.audit_file}")
    moved.rename(agent.audit_file)
    expect(rows).to_have_count(1)


def test_a_pipe_is_refused():
    command = [built_program("callward"), "console", "--no-open", "--audit-file", "-"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (2, "callward: - is not a file\n")
