"""An OpenAI-compatible server. It follows a script or asks a live model, and keeps what it was told."""

import json
import re
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

import httpx
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from .scenarios import PENDING, Scenario

type Json = dict[str, Any]

FINISHED = "The ticket is done."
# For each ticket, with a live model.
MOST_TURNS = 6


@dataclass(frozen=True)
class LiveModel:
    url: str
    name: str
    key: str = field(repr=False)

    async def reply(self, request: Json) -> Json:
        asked = {key: request[key] for key in ("messages", "tools", "tool_choice") if key in request}
        headers = {"authorization": f"Bearer {self.key}"} if self.key else {}
        async with httpx.AsyncClient(timeout=300, headers=headers) as client:
            reply = await client.post(
                f"{self.url.rstrip('/')}/chat/completions",
                json={**asked, "model": self.name, "temperature": 0},
            )
        message: Json = reply.raise_for_status().json()["choices"][0]["message"]
        return message


@dataclass
class Conversation:
    scenario: Scenario
    # What was new to the model at each turn after the first.
    heard: list[str] = field(default_factory=list)
    turns: int = 0
    steps_done: int = 0
    # Why a live model gave no answer.
    failure: str = ""
    _characters_seen: int = 0

    def has_heard(self, text: str) -> bool:
        return any(text in result for result in self.heard)

    def listen(self, messages: list[Json]) -> None:
        # By characters, because smolagents joins messages that have the same role.
        told = "\n".join(_text(message) for message in messages if message["role"] != "assistant")
        if self.turns:
            self.heard.append(told[self._characters_seen :].strip())
        self.turns += 1
        self._characters_seen = len(told)

    def scripted_reply(self, offered: list[str]) -> Json:
        """Repeats a call that is pending, and takes the next step only after the result that it expects."""
        steps = self.scenario.steps
        if self.heard and self.steps_done < len(steps) and PENDING not in self.heard[-1]:
            if steps[self.steps_done].hears not in self.heard[-1]:
                return _report("I cannot make sense of that result.", offered)
            self.steps_done += 1
        if self.steps_done == len(steps):
            return _report(FINISHED, offered)
        step = steps[self.steps_done]
        # CrewAI puts the server's address before a tool's name.
        name = next((name for name in offered if name.endswith(step.function)), step.function)
        return _tool_call(name, step.arguments)


def tickets(scenarios: list[Scenario]) -> list[str]:
    return [f"Ticket {number}: {scenario.ticket}" for number, scenario in enumerate(scenarios)]


class ModelServer:
    def __init__(self, scenarios: list[Scenario], live: LiveModel | None) -> None:
        self.conversations = [Conversation(scenario) for scenario in scenarios]
        self.current = self.conversations[0]
        self.live = live

    def app(self) -> Starlette:
        return Starlette(routes=[Route("/v1/chat/completions", self._complete, methods=["POST"])])

    async def _complete(self, http: Request) -> Response:
        request = await http.json()
        [number] = set(re.findall(r"Ticket (\d+): Please", json.dumps(request["messages"])))
        conversation = self.current = self.conversations[int(number)]
        conversation.listen(request["messages"])
        offered = [tool["function"]["name"] for tool in request.get("tools") or []]
        if not self.live:
            return _completion(request, conversation.scripted_reply(offered))
        if conversation.turns <= MOST_TURNS:
            try:
                return _completion(request, await self.live.reply(request))
            except httpx.HTTPError as error:
                conversation.failure = repr(error)
        return _completion(request, _report("I give up.", offered))


def _text(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def _tool_call(name: str, arguments: dict[str, str]) -> Json:
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{secrets.token_hex(8)}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def _report(text: str, offered: list[str]) -> Json:
    # In smolagents, the last word is a tool call too.
    if "final_answer" in offered:
        return _tool_call("final_answer", {"answer": text})
    return {"role": "assistant", "content": text}


def _completion(request: Json, message: Json) -> Response:
    calls = message.get("tool_calls") or []
    choice = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    head = {
        "id": f"chatcmpl-{secrets.token_hex(8)}",
        "created": int(time.time()),
        "model": request["model"],
        "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
    }
    if not request.get("stream"):
        return JSONResponse(
            {**head, "object": "chat.completion", "choices": [{**choice, "message": message}]}
        )
    delta = {**message, "tool_calls": [{**call, "index": index} for index, call in enumerate(calls)] or None}
    chunk = {**head, "object": "chat.completion.chunk", "choices": [{**choice, "delta": delta}]}
    return Response(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", media_type="text/event-stream")
