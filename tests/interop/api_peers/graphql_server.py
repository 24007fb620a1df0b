"""A real GraphQL executor, as lenient about requests as any server, that says which root fields it ran."""

import json
from typing import Any
from urllib.parse import parse_qsl

from graphql import GraphQLResolveInfo, build_schema, graphql_sync
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from interop.api_peers.server import answer_anything

SCHEMA = build_schema("""
    enum State { OPEN CLOSED }
    input Filter { states: [State!], labels: [String], weight: Float, mine: Boolean, and: Filter }
    input Change { id: ID, body: String }
    type Node { id: ID, deleteIssue: ID }
    type Query {
      viewer: Node
      repository(owner: String, name: String): Node
      issues(first: Int, filter: Filter): Node
      auditLog: Node
      star: Node
    }
    type Mutation {
      addComment(input: Change): Node
      mergePullRequest(input: Change): Node
      deleteRef(input: Change): Node
      deleteIssue(input: Change): Node
      star: Node
      viewer: Node
      search: Node
    }
""")


def execute(request: dict[str, Any]) -> dict[str, Any]:
    ran = []

    def resolve(_: object, field: GraphQLResolveInfo[None], **arguments: object) -> str:
        if field.path.prev is None:
            ran.append([field.field_name, arguments])
        return "1"

    variables = request.get("variables")
    result = graphql_sync(
        SCHEMA,
        request["query"],
        variable_values=json.loads(variables) if isinstance(variables, str) else variables,
        operation_name=request.get("operationName"),
        field_resolver=resolve,
    )
    return {**result.formatted, "ran": ran}


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    if scope.get("path") != "/graphql":
        return await answer_anything(scope, receive, send)
    request = scope["arrival"]
    sent = json.loads(request.body) if request.body else dict(parse_qsl(request.query))
    answer = [execute(one) for one in sent] if isinstance(sent, list) else execute(sent)
    await JSONResponse(answer)(scope, receive, send)
