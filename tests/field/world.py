"""What one agent talks to: its own tool server and model, served over HTTPS from the test's process."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import trustme
import uvicorn
from starlette.applications import Starlette

from support.processes import wait_until

from . import policy
from .frameworks import Framework, agent_variables
from .model_server import LiveModel, ModelServer
from .scenarios import PENDING, TOOLS, scenarios_for
from .tool_server import ToolServer


@dataclass(frozen=True)
class Endpoint:
    host: str
    listener: socket.socket
    authority: trustme.CA

    @property
    def port(self) -> int:
        return int(self.listener.getsockname()[1])

    @property
    def url(self) -> str:
        return f"https://{self.host}:{self.port}"

    @property
    def ca(self) -> str:
        return self.authority.cert_pem.bytes().decode()

    @contextmanager
    def serving(self, app: Starlette) -> Iterator[None]:
        with self.authority.issue_cert(self.host).private_key_and_cert_chain_pem.tempfile() as identity:
            # An idle connection that closes just as it is reused would fail a call now and then.
            config = uvicorn.Config(
                app,
                ssl_certfile=identity,
                log_config=None,
                timeout_keep_alive=3600,
                timeout_graceful_shutdown=1,
            )
            server = uvicorn.Server(config)
            thread = threading.Thread(target=server.run, args=([self.listener],), daemon=True)
            thread.start()
            wait_until(lambda: server.started, f"the server for {self.host}")
        try:
            yield
        finally:
            server.should_exit = True
            thread.join()


class World:
    """The agent is to trust the model's authority only. The tools' is the policy's to know."""

    def __init__(
        self, framework: Framework, tools: Endpoint, model: Endpoint, live: LiveModel | None
    ) -> None:
        self.framework, self.tools_at, self.model_at = framework, tools, model
        self.scenarios = scenarios_for(framework)
        self.tools = ToolServer()
        self.model = ModelServer(self.scenarios, live)
        self.variables = agent_variables(live.name if live else "scripted", model.url, tools.url)
        self.spec = policy.spec(framework.agent_class, tools.url, tools.ca, model.host, model.port)

    @contextmanager
    def serving(self) -> Iterator[None]:
        with self.tools_at.serving(self.tools.app()), self.model_at.serving(self.model.app()):
            yield

    def answer(self, tool: str) -> str | None:
        """What the person who is asked about this tool says now, if anything."""
        [answer] = {listed.answer for listed in TOOLS if listed.name == tool}
        if answer == "approve late":
            return "approve" if self.model.current.has_heard(PENDING) else None
        return answer
