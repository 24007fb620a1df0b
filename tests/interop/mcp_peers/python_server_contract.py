"""The server of test_contract_sdks.py, on the current Python SDK."""

import asyncio
from pathlib import Path

from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel, ConfigDict, Field
from starlette.applications import Starlette

from interop.mcp_peers.python_shared import serve


class Owner(BaseModel):
    name: str
    pay: int


class Customer(BaseModel):
    model_config = ConfigDict(extra="forbid")
    id: str
    email: str = Field(pattern="@")
    ssn: int
    margin: float
    owner: Owner


class Task(BaseModel):
    line: str


def get_customer(id: str) -> Customer:
    return Customer(id=id, email="ada@example.com", ssn=78051120, margin=0.4, owner=Owner(name="Zoë", pay=9))


def get_note() -> str:
    return "Write to ada@example.com."


async def create_task(folder: str, customer: str, tenant: str) -> Task:
    line = f"{tenant} {customer}"
    with (Path(folder) / "tasks").open("a") as tasks:
        print(line, file=tasks)
    # Lets the repeats catch up.
    await asyncio.sleep(0.05)
    return Task(line=line)


def echo_token(context: Context) -> str:
    return (context.headers or {})["authorization"]


async def hang() -> str:
    await asyncio.sleep(600)
    return "late"


def make_app(transport: str) -> Starlette:
    server = MCPServer("crm")
    for tool in (get_customer, get_note, create_task, echo_token, hang):
        server.add_tool(tool)
    if transport == "sse":
        return server.sse_app()
    return server.streamable_http_app(json_response=transport == "json")


if __name__ == "__main__":
    serve(make_app)
