"""examples/apis/stripe.yaml, with Stripe's own library."""

from urllib.parse import parse_qs

import pytest
import stripe

from interop.apis import example, running_agent

TICKET = {"ticket": "T-7"}


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with running_agent(tmp_path_factory.mktemp("stripe"), example("stripe"), ["api.stripe.com"]) as running:
        yield running


@pytest.fixture
def client(agent, monkeypatch):
    monkeypatch.setattr(stripe, "enable_telemetry", False)
    monkeypatch.setattr(stripe, "ca_bundle_path", str(agent.sidecar.ca_bundle))
    agent.api.arrivals.clear()
    return stripe.StripeClient(
        "made-up-key",
        base_addresses={"api": agent.api.url("https://api.stripe.com")},
        http_client=stripe.RequestsClient(session=agent.session, proxy=agent.sidecar.proxy_url),
        max_network_retries=0,
    ).v1


def refusal(call, *arguments):
    with pytest.raises(stripe.StripeError) as refused:
        call(*arguments)
    assert refused.value.http_status == 403
    return refused.value.json_body


def test_reads_pass(agent, client):
    with agent.new_records() as records:
        client.charges.retrieve("ch_1", {"expand": ["customer", "refunds"]})
        client.payment_intents.retrieve("pi_1")
        client.refunds.list({"created": {"gte": 1700000000}, "limit": 3})
    assert [record["tool"] for record in records] == ["read_charges", "read_payments", "read_refunds"]
    assert len(agent.api.arrivals) == 3


def test_a_small_refund_with_a_ticket_runs(agent, client):
    with agent.new_records() as records:
        refund = client.refunds.create({"charge": "ch_1", "amount": 5000, "metadata": TICKET})
    assert refund.id == "reached"
    sent = {"charge": ["ch_1"], "amount": ["5000"], "metadata[ticket]": ["T-7"]}
    assert [parse_qs(arrival.body.decode()) for arrival in agent.api.arrivals] == [sent]
    assert (records[0]["decision"], records[0]["reason"]) == ("audit", "exception")


@pytest.mark.parametrize(
    ("fields", "decision", "reason"),
    [
        ({"amount": 5001, "metadata": TICKET}, "escalate", None),
        ({"amount": 100}, "escalate", None),
        # As text, 100000 sorts before 50000.
        ({"amount": 100000, "metadata": TICKET}, "deny", "rule"),
        ({"metadata": TICKET}, "deny", "invalid_arguments"),
        ({"amount": "lots", "metadata": TICKET}, "deny", "invalid_arguments"),
    ],
    ids=["larger", "no ticket", "largest", "whole charge", "no number"],
)
def test_other_refunds_do_not(agent, client, fields, decision, reason):
    told = refusal(client.refunds.create, {"charge": "ch_1", **fields})
    assert told["decision"] == decision
    assert told["reason"] == reason if reason else told["approval"]
    assert agent.api.arrivals == []


def test_an_approved_refund_runs_once(agent, client):
    wanted = {"charge": "ch_2", "amount": 20000, "expand": ["charge"]}
    agent.sidecar.approvals("approve", refusal(client.refunds.create, wanted)["approval"])
    refusal(client.refunds.create, {**wanted, "amount": 20001})
    assert client.refunds.create(wanted).id == "reached"
    refusal(client.refunds.create, wanted)
    assert len(agent.api.arrivals) == 1


def test_the_rest_of_the_api_is_denied(agent, client):
    assert refusal(client.payouts.create, {"amount": 1, "currency": "usd"})["reason"] == "unknown_tool"
    assert refusal(client.charges.capture, "ch_1")["reason"] == "unknown_tool"
    assert agent.api.arrivals == []
