"""What the peers on both major versions of the Python SDK have in common."""

import asyncio
import json
import sys
import traceback
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import uvicorn
from pydantic import BaseModel
from starlette.applications import Starlette

type Job = dict[str, str]
type Report = dict[str, Any]


# The allowed call comes last, to show that the session outlives the refusals.
TOOLS_TO_CALL = ("drop_database", "deploy_service", "undeclared_tool", "query_log")
RESOURCE = "docs://handbook"


def marking_tool(name: str) -> Callable[[str], str]:
    def tool(folder: str) -> str:
        (Path(folder) / name).touch()
        return f"{name} ran ☃"

    return tool


async def await_progress_seen(folder: str) -> str:
    """Holds the result back until the client has the notification, which a buffering proxy prevents."""
    for _ in range(2500):
        if (Path(folder) / "progress_seen").exists():
            return "seen"
        await asyncio.sleep(0.02)
    return "unseen"


def serve(make_app: Callable[[str], Starlette]) -> None:
    plan = json.loads(sys.argv[1])
    configs = [
        uvicorn.Config(
            make_app(endpoint["transport"]),
            port=endpoint["port"],
            ssl_certfile=plan["chain"] if endpoint["tls"] else None,
            ssl_keyfile=plan["key"] if endpoint["tls"] else None,
        )
        for endpoint in plan["endpoints"]
    ]

    async def serve_all() -> None:
        await asyncio.gather(*(uvicorn.Server(config).serve() for config in configs))

    asyncio.run(serve_all())


def on_the_wire(model: BaseModel) -> Report:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


async def mark_progress(job: Job, progress: float, total: float | None, message: str | None) -> None:
    (Path(job["folder"]) / "progress_seen").touch()


def answer_jobs(converse: Callable[[Job], Awaitable[Report]]) -> None:
    async def bounded(job: Job) -> Report:
        async with asyncio.timeout(120):
            return await converse(job)

    for line in sys.stdin:
        try:
            report = asyncio.run(bounded(json.loads(line)))
        except Exception:
            report = {"error": traceback.format_exc()}
        print(json.dumps(report), flush=True)
