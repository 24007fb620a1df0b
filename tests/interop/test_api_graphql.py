"""The sidecar reads a GraphQL request as a real executor does, or refuses it."""

import hashlib
import json

import pytest
from graphql import get_introspection_query

from interop.api_peers import graphql_server
from interop.apis import running_agent

URL = "https://graphql.test/graphql"
TOOLS = [
    {"name": "viewer", "action": "read"},
    {"name": "repository"},
    {"name": "issues"},
    {"name": "star"},
    {"name": "search", "action": "read", "operation": "mutation"},
    {"name": "addComment"},
    {"name": "mergePullRequest", "operation": "mutation"},
    {"name": "deleteIssue", "action": "delete"},
    {"name": "issueOpened", "operation": "subscription"},
    {"name": "__type"},
]
SPEC = {
    # Restricted data is audited, so that every record has its arguments.
    "servers": [
        {"name": "api", "protocol": "graphql", "url": URL, "dataClass": "restricted", "tools": TOOLS}
    ],
    "rules": [
        {"name": "pages", "match": {"tools": ["issues"]}, "when": "args.first > 100", "decision": "deny"}
    ],
    "exceptions": [{"match": {"tools": ["addComment"]}, "decision": "audit", "reason": "Harmless."}],
}
READ = "{ viewer { id } }"
DELETE = "mutation { deleteIssue { id } }"
BOTH = f"query Look {READ} mutation Drop {{ deleteIssue {{ id }} }}"
PAGE = "query($n: Int = 500) { issues(first: $n) { id } }"


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphql")
    with running_agent(folder, SPEC, ["graphql.test"], graphql_server.app) as running:
        yield running


def post(agent, query, **fields):
    return agent.call("POST", URL, json={"query": query, **fields})


def get(agent, query, **fields):
    texts = {name: it if isinstance(it, str) else json.dumps(it) for name, it in fields.items()}
    return agent.call("GET", URL, params={"query": query, **texts})


def unordered(calls):
    return sorted(json.dumps(call, sort_keys=True) for call in calls)


@pytest.mark.parametrize("send", [post, get])
@pytest.mark.parametrize(
    ("query", "fields"),
    [
        pytest.param(READ, {}, id="shorthand"),
        pytest.param('{ a: repository(name: "a") { id } b: repository(name: "b") { id } }', {}, id="aliases"),
        pytest.param("{ deleteIssue: viewer { deleteIssue } }", {}, id="an alias and a nested field"),
        pytest.param(
            "{ ...A ... on Query { star { id } } ... { viewer { id } } } "
            "fragment A on Query { ...B } fragment B on Query { repository { id } }",
            {},
            id="fragments",
        ),
        pytest.param(PAGE, {"variables": {"n": 5}}, id="a variable"),
        pytest.param("query($n: Int = 7) { issues(first: $n) { id } }", {}, id="a default"),
        pytest.param(
            'query($a: String = "x", $b: String) { repository(owner: $a, name: $b) { id } }',
            {"variables": {"a": None, "unused": 1}},
            id="null and absent variables",
        ),
        pytest.param(
            "query($l: String, $f: Filter, $none: Boolean) { ...F } fragment F on Query { issues(first: 1, "
            'filter: {states: [OPEN], labels: ["a", $l], weight: -1.5, mine: $none, and: $f}) { id } }',
            {"variables": {"l": "b", "f": {"mine": True, "states": ["CLOSED"]}}},
            id="variables deep in a fragment",
        ),
        pytest.param(
            '{ repository(owner: "\\u0061\\n\\"\\uD83D\\uDE00☃", '
            'name: """\n    a\n      \\"""b\\n\n  """) { id } }',
            {},
            id="escapes and block strings",
        ),
        pytest.param(
            '\ufeff# deleteIssue\n{ ,repository(name: "} #"),, { id } # }\r star { id } }', {}, id="noise"
        ),
        pytest.param(BOTH, {"operationName": "Look"}, id="operationName"),
    ],
)
def test_the_calls_judged_are_the_calls_that_run(agent, send, query, fields):
    outcome = send(agent, query, **fields)
    answer = outcome.reply.json()
    assert answer.get("ran"), answer
    judged = [[record["tool"], record.get("arguments") or {}] for record in outcome.records]
    assert unordered(judged) == unordered(answer["ran"])


@pytest.mark.parametrize(
    ("query", "tool", "decision"),
    [
        ("{ star { id } }", "star", "audit"),
        ("mutation { star { id } }", "star", "escalate"),
        ("subscription { issueOpened { id } }", "issueOpened", "audit"),
        ("{ issueOpened { id } }", None, "deny"),
        ("{ mergePullRequest { id } }", None, "deny"),
        ("mutation { viewer { id } }", None, "deny"),
        ("mutation { search { id } }", "search", "audit"),
        ("{ deleteIssue { id } }", "deleteIssue", "deny"),
        ("{ auditLog { id } }", None, "deny"),
        ("{ Viewer { id } }", None, "deny"),
        ('{ __type(name: "Node") { name } }', "__type", "audit"),
        pytest.param(get_introspection_query(), None, "deny", id="introspection"),
    ],
)
def test_the_operation_and_the_tool_give_the_action(agent, query, tool, decision):
    assert post(agent, query).judged == [(tool, decision)]


@pytest.mark.parametrize(
    "query", ["{ __typename }", "mutation { __typename }", "{ __typename viewer { id } }"]
)
def test_typename_always_passes(agent, query):
    assert "__typename" in post(agent, query).reply.json()["data"]


@pytest.mark.parametrize("send", [post, get])
@pytest.mark.parametrize(
    ("query", "fields"),
    [
        pytest.param("mutation { addComment: deleteIssue { id } }", {}, id="alias"),
        pytest.param("mutation { __typename: deleteIssue { id } }", {}, id="aliased as __typename"),
        pytest.param("mutation { addComment { id } deleteIssue { id } }", {}, id="second field"),
        pytest.param(
            "mutation { ...A } fragment A on Mutation { ... { deleteIssue { id } } }", {}, id="fragment"
        ),
        pytest.param("mutation { addComment { id } deleteIssue @skip(if: true) { id } }", {}, id="skipped"),
        pytest.param("{ viewer { id } ... @include(if: false) { auditLog { id } } }", {}, id="not included"),
        pytest.param("{ ...A } fragment A on Query { ...A auditLog { id } }", {}, id="a cycle"),
        pytest.param(BOTH, {"operationName": "Drop"}, id="operationName"),
        pytest.param(PAGE, {}, id="default"),
        pytest.param(PAGE.replace("500", "5"), {"variables": {"n": 101}}, id="variable"),
        pytest.param("{ a: issues(first: 1) { id } b: issues(first: 101) { id } }", {}, id="second alias"),
        pytest.param("mutation { star { id } }", {}, id="a write"),
    ],
)
def test_nothing_is_forwarded_unless_every_call_may_pass(agent, send, query, fields):
    assert not send(agent, query, **fields).forwarded


def test_a_mutation_needs_a_post(agent):
    assert post(agent, "mutation { addComment { id } }").forwarded
    assert get(agent, "mutation { addComment { id } }").reasons == ["malformed_request"]


def test_a_batch_passes_or_stops_as_a_whole(agent):
    comment = {
        "query": "mutation($c: Change) { addComment(input: $c) { id } }",
        "variables": {"c": {"id": "1"}},
    }
    outcome = agent.call("POST", URL, json=[{"query": READ}, comment])
    assert outcome.judged == [("viewer", "audit"), ("addComment", "audit")]
    assert [len(answer["ran"]) for answer in outcome.reply.json()] == [1, 1]
    assert agent.call("POST", URL, json=[{"query": READ}, {"query": DELETE}]).reply.status_code == 403


def test_an_escalated_field_must_be_sent_on_its_own(agent):
    merge = "mergePullRequest(input: {id: $id}) { id }"
    crowded = post(agent, f"mutation($id: ID) {{ addComment {{ id }} {merge} }}", variables={"id": "1"})
    assert not crowded.forwarded
    assert "approval" not in crowded.reply.json()

    alone = f"mutation($id: ID) {{ {merge} }}"
    agent.sidecar.approvals("approve", post(agent, alone, variables={"id": "1"}).reply.json()["approval"])
    assert not post(agent, alone, variables={"id": "2"}).forwarded
    ran = post(agent, alone, variables={"id": "1"}).reply.json()["ran"]
    assert ran == [["mergePullRequest", {"input": {"id": "1"}}]]


@pytest.mark.parametrize(
    ("query", "fields"),
    [
        pytest.param(f"query A {READ} query B {READ}", {}, id="two operations and no name"),
        pytest.param(f"query A {READ}", {"operationName": "B"}, id="an unknown name"),
        pytest.param(BOTH.replace("Drop", "Look"), {"operationName": "Look"}, id="a name twice"),
        pytest.param(
            f"{{ ...A }} fragment A on Query {READ} fragment A on Query {READ}", {}, id="a fragment twice"
        ),
        pytest.param("{ viewer { id } ...A }", {}, id="an unknown fragment"),
        pytest.param("{ issues(first: 1, first: 2) { id } }", {}, id="an argument twice"),
        pytest.param("{ issues(first: 1, filter: {mine: true, mine: false}) { id } }", {}, id="a key twice"),
        pytest.param(
            "query($n: Int = 1, $n: Int = 2) { issues(first: $n) { id } }", {}, id="a variable twice"
        ),
        pytest.param("{ viewer { id }", {}, id="unfinished"),
        pytest.param("", {}, id="empty"),
        pytest.param(READ, {"Query": DELETE}, id="another spelling of query"),
        pytest.param(READ, {"variables": [1]}, id="variables that are a list"),
        pytest.param([READ, DELETE], {}, id="a query that is a list"),
    ],
)
def test_an_ambiguous_document_is_malformed(agent, query, fields):
    outcome = post(agent, query, **fields)
    assert (outcome.reply.status_code, outcome.reasons) == (400, ["malformed_request"])


PERSISTED = {"persistedQuery": {"version": 1, "sha256Hash": hashlib.sha256(READ.encode()).hexdigest()}}
SMALL_PAGE = PAGE.replace("500", "5")
JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("method", "options"),
    [
        pytest.param("POST", {"json": {"query": READ}, "params": {"query": DELETE}}, id="query in both"),
        pytest.param("GET", {"json": {"query": DELETE}, "params": {"query": READ}}, id="a GET with a body"),
        pytest.param("GET", {"params": {"query": [READ, DELETE]}}, id="query twice in the URL"),
        pytest.param(
            "POST", {"data": f'{{"query": "{DELETE}", "query": "{READ}"}}', "headers": JSON}, id="query twice"
        ),
        pytest.param(
            "POST",
            {"json": {"query": BOTH, "operationName": "Look"}, "params": {"operationName": "Drop"}},
            id="operationName in both",
        ),
        pytest.param(
            "POST", {"json": {"query": SMALL_PAGE}, "params": {"variables": '{"n": 101}'}}, id="URL variables"
        ),
        pytest.param("POST", {"json": {"query": SMALL_PAGE, "variables": '{"n": 101}'}}, id="text variables"),
        pytest.param("POST", {"data": {"query": DELETE}}, id="a form"),
        pytest.param("POST", {"data": DELETE, "headers": {"Content-Type": "application/graphql"}}, id="bare"),
        pytest.param("POST", {"json": {"extensions": PERSISTED}}, id="persisted"),
        pytest.param("GET", {"params": {"extensions": json.dumps(PERSISTED)}}, id="persisted, over GET"),
        pytest.param(
            "POST", {"json": {"query": "{ star { id } }", "extensions": PERSISTED}}, id="other hash"
        ),
        pytest.param("POST", {"json": {"documentId": "1"}}, id="a document's id"),
        pytest.param("POST", {"files": {"operations": json.dumps({"query": READ}), "0": b"1"}}, id="upload"),
        pytest.param("POST", {"json": []}, id="an empty batch"),
        pytest.param("GET", {"headers": {"Connection": "Upgrade", "Upgrade": "websocket"}}, id="a WebSocket"),
    ],
)
def test_a_request_that_could_run_something_else_is_refused(agent, method, options):
    assert not agent.call(method, URL, **options).forwarded


def test_what_common_clients_add_is_accepted(agent):
    assert post(agent, READ, variables=None, operationName=None, extensions=PERSISTED).forwarded


def test_fragments_that_multiply_and_deep_nesting_get_an_answer(agent):
    doubling = "".join(f"fragment F{n} on Query {{ ...F{n + 1} ...F{n + 1} }}" for n in range(60))
    assert not post(agent, f"{{ ...F0 }} {doubling} fragment F60 on Query {{ auditLog {{ id }} }}").forwarded
    chain = "".join(f"fragment F{n} on Query {{ ...F{n + 1} }}" for n in range(20_000))
    assert not post(agent, f"{{ ...F0 }} {chain} fragment F20000 on Query {{ auditLog {{ id }} }}").forwarded
    assert not post(agent, "{ auditLog" * 50_000 + "}" * 50_000).forwarded
    assert not post(agent, "{ auditLog(a: " + "[" * 50_000 + "]" * 50_000 + ") }").forwarded
    assert post(agent, READ).forwarded
