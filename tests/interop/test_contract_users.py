"""The end user's token, made by PyJWT, and the catalogue that follows it."""

import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from interop.contracts import MCP_WIRES, tool
from interop.contracts.agent import Agent
from support.processes import wait_until

pytest_plugins = ["interop.contracts.fixtures"]

ISSUER = "https://login.example.com"
HEADER = "Callward-User-Token"
KEYS = {
    "RS256": rsa.generate_private_key(65537, 2048),
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "ES384": ec.generate_private_key(ec.SECP384R1()),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}
two_wires = pytest.mark.parametrize("wire", ["rest", "json"])


def key_set(*algorithms):
    def public(name):
        return jwt.get_algorithm_by_name(name).to_jwk(KEYS[name].public_key(), as_dict=True) | {"kid": name}

    return {"keys": [public(name) for name in algorithms]}


def user(**fields):
    keys = {} if "keysUrl" in fields else {"keys": json.dumps(key_set(*KEYS))}
    return {"issuer": ISSUER, "audience": "crm", **keys, **fields}


def token(algorithm="ES256", key=None, kid=None, **changes):
    claims = {"iss": ISSUER, "aud": "crm", "sub": "ada", "exp": int(time.time()) + 3600} | changes
    claims = {name: value for name, value in claims.items() if value is not None}
    signer = None if algorithm == "none" else jwt.Key.load(key or KEYS[algorithm], algorithm)
    return jwt.encode(claims, signer, algorithm, {"kid": kid or algorithm})


def test_verified_claims_reach_bindings_rules_and_records(start, server):
    rule = {"name": "staff", "when": "user.role != 'staff'", "decision": "deny"}
    agent = start(tool("add", bind={"owner": "user.sub"}), user=user(), rules=[rule])
    guest, staff = token(role="guest"), token(role="staff")
    assert agent.call("add", {HEADER: guest}).reason == "rule"
    assert agent.call("add", {HEADER: staff}, owner="eve").reason == "binding_mismatch"
    assert agent.call("add", {HEADER: f"Bearer {staff}"}).reason is None

    (arrival,) = server.calls("add")
    assert (arrival.arguments, arrival.headers[HEADER]) == ({"owner": "ada"}, None)
    assert agent.records("add")[-1]["user"] == {"issuer": ISSUER, "subject": "ada"}
    assert staff not in json.dumps(agent.records("add"))


@two_wires
def test_each_kind_of_key_verifies(start):
    agent = start(tool("add"), user=user(required=True))
    for algorithm in KEYS:
        assert agent.call("add", {HEADER: token(algorithm)}).reason is None, algorithm
    assert agent.call("add", {HEADER: token(aud=["mail", "crm"])}).reason is None


@two_wires
def test_a_token_that_does_not_verify_is_denied(start, server):
    agent = start(tool("add"), user=user())
    good = token()
    assert agent.call("add", {HEADER: good}).reason is None
    head, _, signature = good.split(".")
    bad = {
        "another issuer": token(iss="https://login.example.org"),
        "another audience": token(aud="mail"),
        "expired": token(exp=int(time.time()) - 600),
        "not yet valid": token(nbf=int(time.time()) + 600),
        **{f"no {claim}": token(**{claim: None}) for claim in ("iss", "aud", "sub", "exp")},
        "unsigned": token("none", kid="ES256"),
        "a shared secret": token("HS256", key_set("RS256")["keys"][0]["n"], kid="RS256"),
        "another key": token(key=ec.generate_private_key(ec.SECP256R1())),
        "changed claims": f"{head}.{token(sub='root').split('.')[1]}.{signature}",
        "no token at all": "hello",
    }
    reasons = {case: agent.call("add", {HEADER: text}).reason for case, text in bad.items()}
    assert reasons == dict.fromkeys(bad, "invalid_user")
    assert len(server.calls("add")) == 1


@two_wires
def test_without_a_token(start):
    rule = {"name": "anonymous", "match": {"tools": ["own"]}, "when": "!has(user.sub)", "decision": "deny"}
    agent = start(tool("add"), tool("own"), user=user(), rules=[rule])
    assert [agent.call(name).reason for name in ("add", "own")] == [None, "rule"]
    assert start(tool("add"), user=user(required=True)).call("add").reason == "user_required"


@two_wires
def test_a_user_is_required_for_their_own_policys_tools_alone(start, server):
    other = {"servers": [server.declaration(tool("open"))]}
    agent = start(tool("add"), user=user(required=True), more_specs=[other])
    assert agent.call("open").reason is None
    assert agent.call("add", {HEADER: token()}).reason is None


@two_wires
def test_a_header_of_the_policys_choice_is_forwarded(start, server):
    agent = start(tool("add"), user=user(header="Authorization", required=True))
    assert agent.call("add", {HEADER: token()}).reason == "user_required"
    sent = f"Bearer {token()}"
    assert agent.call("add", {"Authorization": sent}).reason is None
    assert [arrival.headers["Authorization"] for arrival in server.arrivals] == [sent]


@pytest.mark.parametrize("wire", ["rest"])
def test_keys_are_rotated_at_their_address(start, server):
    server.answers["jwks"] = key_set("ES256")
    agent = start(tool("add"), user=user(keysUrl=f"{server.origin}/jwks"))
    old, new = {HEADER: token("ES256")}, {HEADER: token("EdDSA")}
    assert agent.call("add", old).reason is None
    assert agent.call("add", new).reason == "invalid_user"

    server.answers["jwks"] = key_set("EdDSA")
    wait_until(lambda: agent.call("add", new).reason is None, "the new key", seconds=120)
    assert agent.call("add", old).reason == "invalid_user"


@pytest.mark.parametrize("wire", ["rest"])
def test_keys_that_cannot_be_read_verify_nothing(start, server):
    server.answers["jwks"] = "Down for maintenance."
    agent = start(tool("add"), user=user(keysUrl=f"{server.origin}/jwks"))
    assert agent.call("add", {HEADER: token()}).reason == "invalid_user"


@two_wires
def test_one_users_repeat_is_not_anothers(start):
    agent = start(tool("add", idempotency={"window": "1h"}), user=user())
    tokens = [token(), token(sub="eve"), token(jti="renewed")]
    assert [agent.call("add", {HEADER: one}).data["run"] for one in tokens] == [1, 2, 1]


@pytest.mark.parametrize("wire", MCP_WIRES)
def test_the_catalogue_follows_the_user(start, server):
    names = ("read", "approve", "refund")
    server.definitions = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
    rules = [
        {"name": "managers", "match": {"tools": ["approve"]}, "when": "user.role != 'manager'"},
        {"name": "amounts", "match": {"tools": ["refund"]}, "when": "args.amount > 5"},
    ]
    agent = start(
        *map(tool, names), user=user(required=True), rules=[r | {"decision": "deny"} for r in rules]
    )
    manager, clerk = (
        Agent(agent.sidecar, server, **{HEADER: token(role=role)}) for role in ("manager", "clerk")
    )
    assert list(manager.catalogue()) == ["read", "approve", "refund"]
    assert list(clerk.catalogue()) == ["read", "refund"]
    assert agent.catalogue() == {}
    assert [arrival.headers[HEADER] for arrival in server.arrivals] == [None] * 3


@pytest.mark.parametrize("wire", ["json"])
def test_the_catalogue_follows_class_and_environment(start, server):
    tools = [tool("drop", "delete"), tool("pay", "external", dataClass="customer_pii", domain="payment")]
    server.definitions = [{"name": one["name"], "inputSchema": {"type": "object"}} for one in tools]
    assert list(start(*tools, environment="staging").catalogue()) == ["drop", "pay"]
    assert list(start(*tools, environment="production").catalogue()) == ["pay"]
    assert list(start(*tools, environment="production", agentClass="sensitive").catalogue()) == []
