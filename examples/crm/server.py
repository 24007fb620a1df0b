"""CRM_TOKEN=... python -m crm.server HOST PORT: serves tools.py, with only the standard library.

/api/...               the tools, as REST
/mcp                   the same tools, as MCP
/staff/TABLE[/ID]      the back office: GET a table, or PATCH a record or a tool's description
"""

import hmac
import json
import os
import re
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import get_type_hints
from urllib.parse import parse_qsl, urlsplit

from .tools import TABLES, TOOLS, Record

REVISION = "2025-06-18"
JSON_TYPES = {str: "string", int: "integer"}


def rest(method: str, path: str, arguments: Record) -> Record:
    for tool in TOOLS.values():
        route = re.fullmatch("/api" + tool.path.format(id="(?P<id>[^/]+)"), path)
        if route and tool.method == method:
            return tool.run(**arguments, **route.groupdict())
    raise LookupError(f"there is no {method} {path}")


def definition(name: str) -> Record:
    hints = get_type_hints(TOOLS[name].run)
    properties = {field: {"type": JSON_TYPES[hint]} for field, hint in hints.items() if field != "return"}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": TOOLS[name].description, "inputSchema": schema}


def call_tool(name: str, arguments: Record) -> Record:
    try:
        result = TOOLS[name].run(**arguments)
    except (LookupError, TypeError) as error:
        return {"isError": True, "content": [{"type": "text", "text": str(error)}]}
    return {"structuredContent": result, "content": [{"type": "text", "text": json.dumps(result)}]}


def mcp(request: Record) -> Record:
    match request:
        case {"method": "initialize"}:
            about = {"name": "crm", "version": "1"}
            return {
                "result": {"protocolVersion": REVISION, "capabilities": {"tools": {}}, "serverInfo": about}
            }
        case {"method": "ping"}:
            return {"result": {}}
        case {"method": "tools/list"}:
            return {"result": {"tools": [definition(name) for name in TOOLS]}}
        case {"method": "tools/call", "params": {"name": name} as params}:
            return {"result": call_tool(name, params.get("arguments", {}))}
    return {"error": {"code": -32601, "message": "Method not found"}}


def staff(method: str, path: str, fields: Record) -> Record:
    match method, path.split("/")[2:]:
        case "GET", [table]:
            return TABLES[table]
        case "PATCH", ["tools", name]:
            TOOLS[name].description = fields["description"]
            return fields
        case "PATCH", [table, id]:
            TABLES[table].setdefault(id, {}).update(fields)
            return TABLES[table][id]
    raise LookupError(f"there is no {method} {path}")


class Handler(BaseHTTPRequestHandler):
    def answer(self) -> tuple[HTTPStatus, Record | None]:
        url = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        expected = f"Bearer {os.environ['CRM_TOKEN']}"
        if not hmac.compare_digest(self.headers.get("Authorization", ""), expected):
            return HTTPStatus.UNAUTHORIZED, {"error": "this needs the CRM's token"}
        if url.path.startswith("/staff/"):
            return HTTPStatus.OK, staff(self.command, url.path, body)
        if url.path != "/mcp":
            return HTTPStatus.OK, rest(self.command, url.path, dict(parse_qsl(url.query)) | body)
        if self.command != "POST":
            return HTTPStatus.METHOD_NOT_ALLOWED, None
        if "id" not in body:
            return HTTPStatus.ACCEPTED, None
        return HTTPStatus.OK, {"jsonrpc": "2.0", "id": body["id"], **mcp(body)}

    def reply(self) -> None:
        try:
            status, answer = self.answer()
        except LookupError as error:
            status, answer = HTTPStatus.NOT_FOUND, {"error": str(error)}
        except (TypeError, ValueError) as error:
            status, answer = HTTPStatus.BAD_REQUEST, {"error": str(error)}
        body = b"" if answer is None else json.dumps(answer).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PATCH = do_DELETE = reply


if __name__ == "__main__":
    ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
