"""The console on the real audit store, behind a stand-in API server that grants some rights."""

import json
import os
import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from console.browser import button, checked_page, launch
from console.program import running_console
from support.locations import built_program
from support.store import prepared_store
from support.store_peers import http_server, reply


def api_server(store, approval, forbidden, ended):
    def answer(request, body):
        if forbidden and forbidden in request.path:
            refusal = {"status": "Failure", "reason": "Forbidden", "message": f"{forbidden} is forbidden"}
            return reply({**refusal, "code": 403}, 403)
        if "selfsubjectreviews" in request.path:
            return reply({"metadata": {}, "status": {"userInfo": {"username": "on-call"}}})
        if "toolapprovals" not in request.path:
            return store.api.answer(request, body)
        if "watch=true" in request.path:
            ended.wait(290)
            return 200, b""
        item = {"metadata": {"name": approval["name"], "namespace": "shop"}, "spec": approval["spec"]}
        return reply({"metadata": {"resourceVersion": "1"}, "items": [item]})

    return http_server(answer)


@pytest.fixture
def open_console(tmp_path, driver, agent):
    """One call waits. Two were decided, and are filed in both shop and bank."""
    agent.call("invoice")
    agent.call("wipe", '{"table":"orders"}')
    agent.await_decisions(2)
    agent.ask("refund")
    approval = json.loads(agent.approvals()[0].read_text())
    lines = agent.audit_file.read_bytes().rpartition(b"\n")[0] + b"\n"
    with ExitStack() as stack:
        store = stack.enter_context(prepared_store(tmp_path, built_program("callward").parent))
        store.start()
        for token in ("shop:agent-1", "bank:teller-1"):
            assert store.ship(token, lines)[0] < 300
        # The driver is outside the store's private network, and the browser has to be inside.
        inside = tmp_path / "chromium-inside"
        inside.write_text(f'#!/bin/sh\nexec nsenter --net=/proc/{os.getpid()}/ns/net chromium "$@"\n')
        inside.chmod(0o755)

        def start(*options, forbidden=None):
            ended = threading.Event()
            port = stack.enter_context(api_server(store, approval, forbidden, ended))
            stack.callback(ended.set)
            config = json.loads((tmp_path / "kubeconfig").read_text())
            config["clusters"][0]["cluster"]["server"] = f"http://127.0.0.1:{port}"
            (tmp_path / "user").write_text(json.dumps(config))
            arguments, user = ["console", "--no-open", *options], {"KUBECONFIG": str(tmp_path / "user")}
            console = stack.enter_context(running_console(arguments, tmp_path / "console.log", user))
            page = stack.enter_context(checked_page(stack.enter_context(launch(driver, inside))))
            page.goto(console.link)
            return page

        yield start


def test_every_namespace_can_be_read_and_narrowed_to_one(open_console):
    page = open_console("-A")
    button(page, "Decisions").click()
    expect(page.locator("#totals dd").first).to_have_text("50% 2 calls")
    button(page, "More filters").click()
    page.get_by_label("Namespace").fill("bank")
    page.keyboard.press("Enter")
    expect(page.locator("#log .who")).to_have_text(["bank · Job/teller"] * 2)
    expect(page.locator("#totals dd").first).to_have_text("50% 1 call")


def test_an_approver_without_the_auditor_role_is_told_so_and_keeps_the_queue(open_console):
    page = open_console(forbidden="auditpasses")
    button(page, "Decisions").click()
    why = "You may not read the audit trail of shop; that takes the callward-auditor role."
    expect(page.locator("#why-unreadable")).to_have_text(why)
    page.locator("#to-approvals").click()
    page.locator("#rows .row").click()
    expect(button(page, "Approve")).to_be_enabled()


def test_an_auditor_without_the_approver_role_reads_the_stories_of_one_namespace(open_console):
    page = open_console(forbidden="toolapprovals")
    expect(page.locator("#log .who")).to_have_text(["shop · Job/agent"] * 2)
    page.locator("#log .row", has_text="wipe").click()
    expect(page.locator("#story")).to_contain_text('"table": "orders"')
    button(page, "Approvals").click()
    expect(page.locator("#why-none")).to_contain_text("toolapprovals is forbidden")
