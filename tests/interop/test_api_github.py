"""examples/apis/github.yaml: the same work has the same decision over REST, GraphQL and MCP."""

import asyncio
import ssl

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.server.mcpserver import MCPServer
from mcp.server.transport_security import TransportSecuritySettings

from interop.api_peers import graphql_server
from interop.apis import example, running_agent

REPO = "/repos/acme/next.js"
# Each of the server's tools, with the name that it is counted under and its decision.
MCP_TOOLS = {
    "get_file_contents": ("get_*", "allow"),
    "list_issues": ("list_*", "allow"),
    "search_code": ("search_*", "allow"),
    "pull_request_read": ("*_read", "allow"),
    "get_secret_scanning_alert": ("*_secret_scanning_*", "audit"),
    "add_issue_comment": ("add_issue_comment", "audit"),
    "issue_write": ("issue_write", "escalate"),
    "merge_pull_request": ("merge_pull_request", "escalate"),
    "delete_file": ("delete_file", "deny"),
    "create_repository": (None, "deny"),
}


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("github")
    with running_agent(folder, example("github"), ["api.github.com"], graphql_server.app) as running:
        yield running


@pytest.mark.parametrize(
    ("method", "path", "body", "tool", "decision"),
    [
        ("GET", REPO, None, "read_repository", "allow"),
        ("GET", f"{REPO}/contents/.github/workflows/ci.yml?ref=main", None, "read_repository", "allow"),
        ("GET", f"{REPO}/branches/fix%2Flogin", None, "read_repository", "allow"),
        ("GET", f"{REPO}/compare/main...fix", None, "read_repository", "allow"),
        ("GET", "/search/issues?q=repo:acme/next.js+is:open", None, "search", "allow"),
        ("POST", f"{REPO}/issues/7/comments", {"body": "Thanks & done; a=b"}, "comment", "audit"),
        ("POST", f"{REPO}/issues", {"title": "Crash", "labels": ["bug"]}, "open_issue", "escalate"),
        ("PATCH", f"{REPO}/issues/7", {"state": "closed"}, "edit_issue", "escalate"),
        ("PUT", f"{REPO}/pulls/8/merge", {"merge_method": "squash"}, "merge", "escalate"),
        ("DELETE", f"{REPO}/git/refs/heads/fix/login", None, "delete_ref", "deny"),
        ("DELETE", REPO, None, None, "deny"),
        ("PUT", f"{REPO}/collaborators/someone", {"permission": "admin"}, None, "deny"),
    ],
)
def test_rest(agent, method, path, body, tool, decision):
    headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
    outcome = agent.call(method, f"https://api.github.com{path}", json=body, headers=headers)
    assert outcome.judged == [(tool, decision)]


@pytest.mark.parametrize(
    ("query", "tool", "decision"),
    [
        ('{ repository(owner: "acme", name: "next.js") { id } }', "*", "allow"),
        ('mutation { addComment(input: {body: "Thanks"}) { id } }', "addComment", "audit"),
        ('mutation { createIssue(input: {title: "Crash"}) { id } }', "createIssue", "escalate"),
        ('mutation { mergePullRequest(input: {id: "PR_1"}) { id } }', "mergePullRequest", "escalate"),
        ('mutation { deleteRef(input: {id: "REF_1"}) { id } }', "deleteRef", "deny"),
        ('mutation { deleteIssue(input: {id: "I_1"}) { id } }', None, "deny"),
    ],
)
def test_graphql(agent, query, tool, decision):
    outcome = agent.call("POST", "https://api.github.com/graphql", json={"query": query})
    assert outcome.judged == [(tool, decision)]
    assert outcome.forwarded == ("data" in outcome.reply.json())


def mcp_app():
    server = MCPServer("github")
    for name in MCP_TOOLS:
        server.add_tool(lambda owner, repo: f"ran on {owner}/{repo}", name)
    any_host = TransportSecuritySettings(enable_dns_rebinding_protection=False)
    return server.streamable_http_app(streamable_http_path="/mcp/", transport_security=any_host)


async def list_and_call_all(agent):
    trust = ssl.create_default_context(cafile=agent.sidecar.ca_bundle)
    url = agent.api.url("https://api.githubcopilot.com/mcp/")
    async with (
        httpx2.AsyncClient(proxy=agent.sidecar.proxy_url, verify=trust, trust_env=False, timeout=120) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        listed = {tool.name for tool in (await client.list_tools()).tools}
        results = {name: await client.call_tool(name, {"owner": "acme", "repo": "web"}) for name in MCP_TOOLS}
    return listed, {name for name, result in results.items() if result.content[0].text == "ran on acme/web"}


def test_mcp(tmp_path):
    with running_agent(tmp_path, example("github"), ["api.githubcopilot.com"], mcp_app()) as agent:
        listed, ran = asyncio.run(list_and_call_all(agent))
        records = list(agent.sidecar.decisions())
    assert [(record["tool"], record["decision"]) for record in records] == list(MCP_TOOLS.values())
    assert [record.get("requested") or record["tool"] for record in records] == list(MCP_TOOLS)
    assert listed == {name for name, (_, decision) in MCP_TOOLS.items() if decision != "deny"}
    assert ran == {name for name, (_, decision) in MCP_TOOLS.items() if decision in ("allow", "audit")}
