import http.client
import json
from contextlib import closing

import pytest
from playwright.sync_api import expect

from support.processes import wait_until


def send(console, method, path, body=None, **headers):
    with closing(http.client.HTTPConnection(console.origin.removeprefix("http://"), timeout=30)) as server:
        server.request(method, path, body and json.dumps(body), headers)
        reply = server.getresponse()
        return reply.status, reply.read().decode(), reply.headers


@pytest.mark.parametrize(
    ("has_link", "message"), [(True, "This link has already been used"), (False, "is for another browser")]
)
def test_another_browser_gets_nothing(browser, page, agent, console, has_link, message):
    agent.ask("refund")
    console.open_oldest_call(page)
    expect(page.locator("#tool")).to_have_text("refund")
    with browser.new_context() as context:
        other = context.new_page()
        other.goto(console.link if has_link else console.origin)
        expect(other.get_by_text(message)).to_be_visible()
        assert "refund" not in other.content()
    assert (page.url, page.context.cookies()) == (f"{console.origin}/", [])
    page.reload()
    expect(page.locator("#tool")).to_have_text("refund")


def test_only_the_secret_from_the_consoles_own_origin_reads_or_answers(agent, console):
    call = agent.ask("refund")
    token = f"Bearer {console.token}"
    assert send(console, "POST", "/api/session", Authorization="Bearer wrong")[0] == 401
    assert send(console, "POST", "/api/session", Authorization=token, Host="example.com")[0] == 403
    secret = "Bearer " + json.loads(send(console, "POST", "/api/session", Authorization=token)[1])
    assert send(console, "POST", "/api/session", Authorization=token)[0] == 401

    def items():
        return json.loads(send(console, "GET", "/api/queue", Authorization=secret)[1])["items"]

    wait_until(items, "the call to be listed")
    [item] = items()
    undated = {"target": {"namespace": "", "name": item["name"]}, "answer": {"decision": "approve"}}
    ballot = {**undated, "target": {**undated["target"], "askedAt": item["spec"]["askedAt"]}}
    for status, headers in [
        (401, {}),
        (401, {"Authorization": token}),
        (403, {"Authorization": secret, "Host": "example.com"}),
        (403, {"Authorization": secret, "Origin": "http://127.0.0.1:1"}),
        (403, {"Authorization": secret, "Origin": "null"}),
    ]:
        assert send(console, "GET", "/api/queue", **headers)[0] == status
        assert send(console, "POST", "/api/answer", ballot, **headers)[0] == status
        assert send(console, "POST", "/api/trail", {"decisions": {"filter": {}}}, **headers)[0] == status
    for question in [{"counts": {"filter": {}, "stepMinutes": 0}}, {"story": {"id": "a" * 20_000}}]:
        status, why, _ = send(console, "POST", "/api/trail", question, Authorization=secret)
        assert (status, why.partition(":")[0]) == (409, "the request is unreadable")
    assert send(console, "POST", "/api/answer", undated, Authorization=secret)[0] == 409
    assert "votes" not in agent.approvals()[0].read_text()

    assert send(console, "POST", "/api/answer", ballot, Authorization=secret)[0] == 200
    assert call.result()[0] == 200


def test_the_page_forbids_framing_and_outside_sources(console):
    policy = send(console, "GET", "/")[2]["content-security-policy"].split("; ")
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(policy)
