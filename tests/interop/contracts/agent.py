"""An agent that makes the same call on any wire, and keeps all that came back."""

import itertools
import json
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

import httpx

from interop.contracts import PATHS, Json
from interop.contracts.server import EVENTS, JSON, ToolServer
from support.processes import wait_until
from support.sidecar import Sidecar

PATIENCE = 60
DECISION = "callward.dev/decision"


def data_of_events(lines: Iterable[str]) -> Iterator[str]:
    return (line.removeprefix("data:").strip() for line in lines if line.startswith("data:"))


@dataclass(frozen=True)
class Told:
    """`message` is the JSON-RPC response, and absent for REST."""

    reply: httpx.Response
    message: Json | None = None

    @property
    def result(self) -> Json:
        assert self.message is not None, self.everything
        assert "result" in self.message, self.message
        return dict(self.message["result"])

    @property
    def text(self) -> str:
        """What a model would read."""
        if self.message is None:
            return self.reply.text
        return "\n".join(part.get("text", "") for part in self.result["content"])

    @property
    def data(self) -> Any:
        """What a program would read."""
        assert not self.refusal, self.refusal
        return self.reply.json() if self.message is None else self.result["structuredContent"]

    @property
    def refusal(self) -> Json:
        if self.message is None:
            return self.reply.json() if "problem+json" in self.reply.headers.get("content-type", "") else {}
        if "error" in self.message:
            return dict(self.message["error"].get("data", {}).get(DECISION, {}))
        refusal: Json = self.result.get("_meta", {}).get(DECISION, {})
        assert not refusal or self.result["isError"] is True
        return refusal

    @property
    def reason(self) -> str | None:
        """None only for a call that ran and succeeded."""
        if self.refusal:
            return str(self.refusal.get("reason", "bad_gateway"))
        failed = self.message is not None and ("error" in self.message or self.result.get("isError"))
        return "failed" if failed or not self.reply.is_success else None

    @property
    def everything(self) -> str:
        return f"{self.reply.headers.multi_items()} {self.reply.text} {json.dumps(self.message)}"


class Agent:
    def __init__(self, sidecar: Sidecar, server: ToolServer, session: str = "first", **headers: str) -> None:
        self.sidecar, self.wire, self.origin = sidecar, server.wire, server.origin
        self.url = server.origin + PATHS[server.wire]
        self.http = httpx.Client(proxy=sidecar.proxy_url, trust_env=False, verify=False, timeout=PATIENCE)
        self.http.headers.update(headers)
        self.ids = itertools.count(1)
        self.inbox: dict[object, SimpleQueue[Json]] = {}
        if self.wire != "rest":
            self.http.headers.update({"Accept": f"{JSON}, {EVENTS}", "MCP-Protocol-Version": "2025-06-18"})
        if self.wire == "sse":
            stream = self.http.send(self.http.build_request("GET", self.url), stream=True)
            events = data_of_events(stream.iter_lines())
            self.url = self.origin + next(events)
            threading.Thread(target=self._sort_answers, args=(events,), daemon=True).start()
        elif self.wire != "rest":
            self.http.headers["Mcp-Session-Id"] = session

    def _sort_answers(self, events: Iterator[str]) -> None:
        with suppress(httpx.TransportError):
            for message in map(json.loads, events):
                for one in message if isinstance(message, list) else [message]:
                    self.inbox.setdefault(one.get("id"), SimpleQueue()).put(one)

    def call(self, tool: str, headers: Mapping[str, str] | None = None, /, **arguments: object) -> Told:
        if self.wire == "rest":
            return self.rest("POST", f"/{tool}", json=arguments, headers=headers)
        return self.ask("tools/call", headers, name=tool, arguments=arguments)

    def rest(self, method: str, path: str, **options: Any) -> Told:
        return Told(self.http.request(method, self.url + path, **options))

    def ask(self, method: str, headers: Mapping[str, str] | None = None, /, **params: object) -> Told:
        """Gives the response with the request's own id. Ids are numbers and text by turns."""
        number = next(self.ids)
        request = {"jsonrpc": "2.0", "id": number if number % 2 else f"#{number}", "method": method}
        reply = self.http.post(self.url, json=request | {"params": params}, headers=headers)
        if reply.status_code == 202:
            return Told(reply, self.inbox.setdefault(request["id"], SimpleQueue()).get(timeout=PATIENCE))
        if not reply.is_success:
            return Told(reply)
        is_stream = reply.headers["content-type"].startswith(EVENTS)
        texts = data_of_events(reply.text.splitlines()) if is_stream else [reply.text]
        answers = [one for one in map(json.loads, texts) if "method" not in one]
        assert [one["id"] for one in answers] == [request["id"]], reply.text
        return Told(reply, answers[0])

    def catalogue(self, headers: Mapping[str, str] | None = None) -> dict[str, Json]:
        return {tool["name"]: tool for tool in self.ask("tools/list", headers).result["tools"]}

    def records(self, tool: str) -> list[Json]:
        return [record for record in self.sidecar.decisions() if record["tool"] == tool]

    def outcome(self, decision: Json) -> Json:
        def found() -> list[Json]:
            return [record for record in self.sidecar.records("outcome") if record["id"] == decision["id"]]

        wait_until(found, "the call's outcome line")
        return found()[0]
