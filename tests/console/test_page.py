import json
import re

from playwright.sync_api import expect


def test_what_the_agent_wrote_is_shown_as_text_and_nothing_leaves_the_origin(page, agent, console):
    markup = "<img src=x onerror=alert(1)><b>bold</b> <!channel> <https://example.com|*click*>"
    note = json.dumps(f"{markup} \x1b[2J \x9b \u202egnp.exe \u200b \U000e0041", ensure_ascii=False)
    agent.ask("refund", f'{{"id":9007199254740993,"note":{note}}}')
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    console.open_oldest_call(page)
    shown = markup + r" \u001b[2J \u009b \u202egnp.exe \u200b \udb40\udc41"
    expect(page.locator("#arguments")).to_contain_text(shown)
    expect(page.locator("#arguments")).to_contain_text('"id": 9007199254740993,')
    page.get_by_role("textbox", name="Reason").fill("<b>no</b>\x1b\x9b\u202e\u200b\U000e0041")
    page.locator("#reject").click()
    expect(page.locator("#votes")).to_contain_text(r"<b>no</b>\u{1b}\u{9b}\u{202e}\u{200b}\u{e0041}")
    expect(page.locator("b, a, img[src=x]")).to_have_count(0)
    assert not set(page.content()) & set("\x1b\x9b\u202e\u200b\U000e0041")
    assert {url.startswith(f"{console.origin}/") for url in requested} == {True}


def test_a_phone_shows_a_long_cut_call_without_sideways_scroll(page, agent, console):
    scrolls_sideways = """[...document.querySelectorAll("html, #rows, #reading, footer, pre")]
        .some(box => box.scrollWidth > box.clientWidth)"""
    call = agent.ask("refund", json.dumps({"note": "w" * 20_000}))
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(console.link)
    expect(page.locator(".row")).to_be_visible()
    assert not page.evaluate(scrolls_sideways)
    page.locator(".row").click()
    expect(page.locator("#cut")).to_be_in_viewport()
    expect(page.locator("#approve")).to_be_in_viewport(ratio=1)
    assert not page.evaluate(scrolls_sideways)
    page.locator("#approve").click()
    assert call.result()[0] == 200
    page.locator("#back").click()
    expect(page.get_by_text("No calls are waiting.")).to_be_visible()


def test_a_double_click_on_a_row_does_not_approve_what_opens_under_it(page, agent, console):
    for order in range(3):
        agent.ask("refund", json.dumps({"order": order}))
    page.set_viewport_size({"width": 320, "height": 360})
    console.open_oldest_call(page)
    approve = page.locator("#approve").bounding_box()
    page.locator("#back").click()
    expect(page.locator(".row")).to_have_count(3)
    page.mouse.dblclick(approve["x"] + 10, approve["y"] + 10)
    expect(page.locator("#arguments")).to_contain_text('"order": 2')
    page.locator("#reject").click()
    expect(page.locator("#votes li")).to_have_text([re.compile("^Rejected")])


def test_arrivals_and_departures_move_nothing_and_take_nothing(page, agent, console):
    agent.ask("refund", '{"order":1}')
    [first] = agent.approvals()
    agent.ask("deploy")
    page.goto(console.link)
    row, reason = page.locator(".row", has_text="deploy"), page.get_by_role("textbox", name="Reason")
    row.click()
    reason.focus()
    page.keyboard.type("Half a th")
    before = row.bounding_box(), page.locator("#approve").bounding_box()

    first.unlink()
    expect(page.locator("#waiting-count")).to_have_text("1")
    agent.ask("refund", '{"order":2}')
    expect(page.locator(".row").last).to_contain_text('"order": 2')

    assert (row.bounding_box(), page.locator("#approve").bounding_box()) == before
    expect(page.locator("#tool")).to_have_text("deploy")
    page.keyboard.type("ought")
    page.locator(".row").last.click()
    expect(reason).to_have_value("")
    row.click()
    expect(reason).to_have_value("Half a thought")
    page.mouse.move(0, 0)
    expect(page.locator(".row")).to_have_count(2)


def test_the_page_says_when_it_is_out_of_date(page, agent, console):
    agent.ask("refund")
    console.open_oldest_call(page)
    expect(page.locator("#approve")).to_be_enabled()
    moved = (agent.state_dir / "approvals").rename(agent.state_dir / "moved")
    expect(page.locator("#trouble")).to_contain_text("Cannot read approvals")
    expect(page.locator("#approve")).to_be_disabled()
    moved.rename(agent.state_dir / "approvals")
    expect(page.locator("#approve")).to_be_enabled()
    console.process.terminate()
    expect(page.locator("#connection")).to_have_text("Disconnected")
    expect(page.locator("#approve")).to_be_disabled()
