"""A release that notifies a receiver and keeps finished approvals only briefly."""

import base64
import hmac
import json
import secrets

import pytest

from .harness import product, replicas
from .harness.approvals import HOSTILE, INVISIBLE, start_receiver
from .harness.kubectl import manifest
from .harness.product import SYSTEM
from .harness.servers import arrivals
from .harness.waiting import eventually

KEY = secrets.token_bytes(24)
CHANNELS = ("slack", "webhook")


@pytest.fixture(scope="module", autouse=True)
def receiver(callward, servers):
    pod = start_receiver(servers.namespace)
    settings = {f"{channel}Url": f"http://{pod.address()}:8080/{channel}" for channel in CHANNELS}
    settings["signingKey"] = "whsec_" + base64.b64encode(KEY).decode()
    SYSTEM.apply(manifest("Secret", "notifications", stringData=settings))
    product.install("approvals.notificationSecret=notifications", "approvals.keepFor=2s")
    yield pod
    product.install()
    SYSTEM.kubectl("delete", "secret", "notifications")


def sent(receiver, channel, marker):
    return [arrival for arrival in arrivals(receiver, marker) if arrival["path"] == f"/{channel}"]


def await_notified(agents):
    eventually(
        lambda: sorted(agents.approvals()[0].get("status", {}).get("notified", [])) == list(CHANNELS),
        "both channels to be told",
    )


def await_trail(name, state):
    """An approval's audit lines, once the operator's log has the one with this state."""

    def complete():
        logs = "".join(replica.pod.logs("operator") for replica in replicas.running())
        lines = [json.loads(line) for line in logs.splitlines() if line.startswith("{")]
        own = [line for line in lines if line["name"] == name]
        return own if state in (line["state"] for line in own) else None

    return eventually(complete, f"the line that says {state}")


def test_slack_gets_the_agents_words_as_plain_text(agents, receiver, marker):
    name = agents.ask(marker, {"note": HOSTILE})
    await_notified(agents)
    [arrival] = sent(receiver, "slack", marker)
    message = json.loads(arrival["body"])
    texts = [block["text"] for block in message["blocks"]]
    [quoted] = [text for text in texts if marker in text["text"]]
    assert quoted["type"] == "plain_text"
    assert "&lt;!channel&gt;" in quoted["text"]
    formatted = [text["text"] for text in texts if text["type"] != "plain_text"]
    assert formatted == [f"`callward approvals show -n {agents.namespace.name} {name}`"]
    assert not {"<", *INVISIBLE} & set(json.dumps(message, ensure_ascii=False))


def test_a_signed_message_is_retried_until_it_is_taken(agents, receiver, marker):
    name = agents.ask(marker, {"note": "please-fail", "password": "hunter2"})
    await_notified(agents)
    for channel in CHANNELS:
        assert [arrival["status"] for arrival in sent(receiver, channel, marker)] == [500, 500, 200]

    attempts = sent(receiver, "webhook", marker)
    assert len({attempt["headers"]["webhook-id"] for attempt in attempts}) == 1
    for attempt in attempts:
        headers, body = attempt["headers"], attempt["body"]
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.{body}".encode()
        assert (
            headers["webhook-signature"]
            == "v1," + base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
        )
        assert (json.loads(body)["type"], json.loads(body)["data"]["name"]) == ("approval.requested", name)
        assert "hunter2" not in body


def test_finished_approvals_are_cleaned_up_and_stay_in_the_audit_trail(agents, marker):
    spent, pending = agents.ask(f"{marker}-spent"), agents.ask(f"{marker}-pending")
    agents.approve(spent)
    agents.await_phase(spent, "Approved")
    assert agents.put(f"{marker}-spent").status == 200
    agents.enact(approval={"hold": "0s", "expiresAfter": "1s"})
    expired = agents.ask(f"{marker}-expired")
    eventually(lambda: [it["metadata"]["name"] for it in agents.approvals()] == [pending], "the clean-up")

    of_spent = await_trail(spent, "spent")
    assert [line["state"] for line in of_spent if line["state"] != "pending"] == ["approved", "spent"]
    assert (of_spent[-1]["type"], of_spent[-1]["votes"][0]["user"]) == ("approval", "approver-1")
    assert of_spent[-1]["spent_by"]
    assert await_trail(expired, "expired")[-1]["state"] == "expired"


def test_no_call_waits_for_a_receiver_that_hangs(agents, receiver, marker):
    agents.ask(f"{marker}-stuck", {"note": "please-hang"})
    eventually(lambda: all(sent(receiver, channel, marker) for channel in CHANNELS), "both to hang")
    body = {"note": "please-hang"}
    agents.approve(agents.ask(marker, body))
    assert agents.put(marker, body).status == 200
    assert not any(approval.get("status", {}).get("notified") for approval in agents.approvals())
