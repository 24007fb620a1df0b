"""A Rego module decides as it does in OPA, on the same input."""

import json
import subprocess
from pathlib import Path

import pytest

from interop.apis import decide, record_of, running_agent
from support.sidecar import running_sidecar

MODULES = Path(__file__).parent / "rego"
TOOLS = {
    "get_stock": {"action": "read"},
    "run_shell": {"action": "write", "domain": "shell"},
    "create_order": {"action": "create", "domain": "db"},
    "send_mail": {"action": "external", "domain": "email"},
    "drop_orders": {"action": "delete", "dataClass": "restricted"},
}
CALLS = [
    ("get_stock", {}),
    ("get_stock", {"items": [{"name": "nails", "count": 0}], "amount": "600"}),
    ("run_shell", {"items": [], "amount": 5}),
    ("create_order", {"items": [{"name": "nails", "count": 5}], "amount": "lots"}),
    ("send_mail", {"items": [{"name": "nails", "count": 101}, {"name": "saws", "count": 2}]}),
    ("drop_orders", {"amount": 500.5}),
]
VALUES = {
    "text": "Drop ☃ table",
    "list": [3, 1, 2],
    "map": {"a": "x", "b": []},
    "price": 19.5,
    "big": 2**53 + 1,
}
UNDEFINED, ERROR = object(), object()


def sidecar_under(tmp_path, module, *, posture="none", limits="regoMilliseconds=60000"):
    """The time limit is out of reach, so that a busy machine changes no decision."""
    tools = [{"name": name, **labels} for name, labels in TOOLS.items()]
    server = {"name": "shop", "protocol": "local", "dataClass": "internal", "tools": tools}
    spec = {"servers": [server], "agentClass": "engineer", "posture": posture, "rego": module}
    return running_sidecar(tmp_path / "sidecar", spec, "production", options=["--limits", limits])


def input_of(tool, arguments):
    action = TOOLS[tool]["action"]
    return {
        "tool": tool,
        "tool_category": TOOLS[tool].get("domain", "none"),
        "action": action,
        "action_class": "write" if action in ("create", "external") else action,
        "environment": "production",
        "data_class": TOOLS[tool].get("dataClass", "internal"),
        "agent_class": "engineer",
        "arguments": arguments,
    }


def opa(module, tool, arguments):
    command = ["opa", "eval", "--strict-builtin-errors", "--stdin-input", "--data", module]
    command += ["--v0-compatible"] * module.name.startswith("v0_")
    sent = json.dumps(input_of(tool, arguments))
    done = subprocess.run([*command, "data.tooltrust.decision"], input=sent, capture_output=True, text=True)
    output = json.loads(done.stdout)
    if "errors" in output:
        assert all(error["code"].startswith("eval_") for error in output["errors"]), output
        return ERROR
    return output["result"][0]["expressions"][0]["value"] if output else UNDEFINED


def assert_agrees(sidecar, reply, answer):
    record = record_of(sidecar, reply)
    if answer is UNDEFINED:
        assert record["decision"] == "deny"
        assert record["reason"] != "condition_error", record
    elif not isinstance(answer, dict) or answer.get("decision") not in ("allow", "audit", "escalate", "deny"):
        assert (record["decision"], record["reason"]) == ("deny", "condition_error"), record
    else:
        assert (record["decision"], record["reason"]) == (answer["decision"], "rego"), record
        assert answer.get("reason_code", "") in str(record.get("decided_by"))
        assert reply.ok or answer.get("explanation", "") in reply.json()["detail"]
    assert reply.ok == (record["decision"] in ("allow", "audit"))


@pytest.mark.parametrize("module", sorted(MODULES.glob("*.rego")), ids=lambda path: path.stem)
def test_a_module_decides_as_in_opa(tmp_path, module):
    with sidecar_under(tmp_path, module.read_text()) as sidecar:
        for tool, arguments in CALLS:
            assert_agrees(sidecar, decide(sidecar, tool, arguments), opa(module, tool, arguments))


def showing(expression):
    """A module that tells the agent the expression's value."""
    return f"""package tooltrust
args := input.arguments
decision := {{"decision": "deny", "explanation": json.marshal({{"value": {expression}}})}}
"""


def shown(explanation):
    return json.JSONDecoder().raw_decode(explanation, explanation.index('{"value"'))[0]["value"]


@pytest.mark.parametrize("expression", (MODULES / "expressions.txt").read_text().splitlines())
def test_an_expression_has_the_value_that_it_has_in_opa(tmp_path, expression):
    module = tmp_path / "expression.rego"
    module.write_text(showing(expression))
    answer = opa(module, "get_stock", VALUES)
    with sidecar_under(tmp_path, module.read_text()) as sidecar:
        reply = decide(sidecar, "get_stock", VALUES)
        if isinstance(answer, dict):
            assert reply.json()["reason"] == "rego", record_of(sidecar, reply)
            assert shown(reply.json()["detail"]) == shown(answer["explanation"])
        else:
            assert_agrees(sidecar, reply, answer)


def test_the_input_has_the_documented_fields(tmp_path):
    with sidecar_under(tmp_path, showing("input")) as sidecar:
        for tool in TOOLS:
            seen = shown(decide(sidecar, tool, {"a": 1}).json()["detail"])
            assert isinstance(seen.pop("agent_id"), str)
            assert seen == input_of(tool, {"a": 1})


def test_the_input_of_calls_over_the_network(tmp_path):
    def server(protocol, **tool):
        url = f"https://rego.test/{protocol}"
        return {"name": protocol, "protocol": protocol, "url": url, "dataClass": "public", "tools": [tool]}

    servers = [
        server("http", name="pay", methods=["GET", "POST"], path="/pay"),
        server("mcp", name="get_*", action="read"),
        server("graphql", name="*"),
    ]
    spec = {"servers": servers, "posture": "none", "rego": showing("[input.tool, args]")}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "get_key"}}
    with running_agent(tmp_path, spec, ["rego.test"]) as agent:

        def seen(method, path, **options):
            reply = agent.call(method, f"https://rego.test{path}", **options).reply.json()
            return shown(reply.get("detail") or reply["result"]["content"][0]["text"])

        assert seen("GET", "/http/pay") == ["pay", {}]
        assert seen("POST", "/http/pay", json={"amount": 5}) == ["pay", {"amount": 5}]
        assert seen("POST", "/http/pay", data={"card[id]": "5"}) == ["pay", {"card": {"id": "5"}}]
        assert seen("POST", "/mcp", json=message) == ["get_key", {}]
        assert seen("POST", "/graphql", json={"query": "{ a: user(id: 5) }"}) == ["user", {"id": 5}]
        unreadable = agent.call("POST", "https://rego.test/http/pay", data=b"\x00\x01")
        assert unreadable.reasons != ["rego"]


def test_beside_a_posture_a_module_can_only_tighten(tmp_path):
    module = """package tooltrust
decision := {"decision": input.arguments.answer}
"""
    with sidecar_under(tmp_path, module, posture="balanced") as sidecar:
        assert decide(sidecar, "get_stock", {}).json()["decision"] == "allow"
        assert decide(sidecar, "get_stock", {"answer": "escalate"}).json()["decision"] == "escalate"
        assert decide(sidecar, "get_stock", {"answer": "maybe"}).json()["reason"] == "condition_error"
        assert decide(sidecar, "drop_orders", {"answer": "allow"}).json()["decision"] == "deny"


def test_without_a_posture_it_decides_only_the_listed_tools(tmp_path):
    with sidecar_under(tmp_path, 'package tooltrust\ndecision := {"decision": "allow"}') as sidecar:
        assert decide(sidecar, "drop_orders", {}).json()["decision"] == "allow"
        assert decide(sidecar, "unlisted", {}).json()["reason"] == "unknown_tool"


@pytest.mark.parametrize(
    "endless",
    [
        "some a in steps; some b in steps; some c in steps; some d in steps; a + b + c + d < 0",
        "count({0 | some a in steps; some b in steps; some c in steps; some d in steps}) < 0",
        "every a in steps { every b in steps { every c in steps { every d in steps { a + d > 0 } } } }",
    ],
    ids=["search", "comprehension", "every"],
)
def test_a_module_that_would_run_for_ever_denies(tmp_path, endless):
    module = f"""package tooltrust
steps := numbers.range(1, 1000)
default decision := {{"decision": "allow"}}
decision := {{"decision": "audit"}} if {{ {endless} }}
"""
    with sidecar_under(tmp_path, module, limits="regoMilliseconds=50") as sidecar:
        for _ in range(2):
            assert decide(sidecar, "get_stock", {}).json()["reason"] == "condition_error"


@pytest.mark.parametrize(
    "call",
    [
        'http.send({"method": "GET", "url": "http://127.0.0.1:1", "raise_error": false})',
        'yaml.unmarshal("a: 1")',
        'crypto.sha256("a")',
    ],
    ids=lambda call: call.partition("(")[0],
)
def test_a_builtin_that_is_left_out_denies(tmp_path, call):
    module = f'package tooltrust\ndecision := {{"decision": "allow"}} if not {call}'
    with sidecar_under(tmp_path, module) as sidecar:
        assert decide(sidecar, "get_stock", {}).json()["reason"] == "condition_error"


@pytest.mark.parametrize(
    "module",
    ["package tooltrust\ndecision := {", 'package other\ndecision := {"decision": "deny"}', None],
    ids=["unfinished", "another package", "no module and no posture"],
)
def test_a_policy_that_could_never_answer_is_refused(tmp_path, module):
    with pytest.raises(RuntimeError, match=r"spec\.(rego|posture)"), sidecar_under(tmp_path, module):
        pass
