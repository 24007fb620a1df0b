"""A pytest plugin. A sidecar starts in a few milliseconds, so each test has its own, under its own policy."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import pytest

from interop.contracts import WIRES, Json
from interop.contracts.agent import Agent
from interop.contracts.server import ToolServer, running_tool_server
from support.sidecar import running_sidecar


@pytest.fixture(params=WIRES)
def wire(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture
def server(wire: str) -> Iterator[ToolServer]:
    with running_tool_server(wire) as running:
        yield running


@pytest.fixture
def start(server: ToolServer, tmp_path: Path) -> Iterator[Callable[..., Agent]]:
    """Starts a sidecar for these tools of `server`. Called again, it restarts it on the same state."""
    with ExitStack() as stack:

        def start(
            *tools: Json,
            on_server: Json | None = None,
            more_specs: Sequence[Json] = (),
            options: Sequence[str] = (),
            environment: str = "staging",
            **spec: object,
        ) -> Agent:
            stack.close()
            server.gate.clear()
            spec.setdefault("servers", [server.declaration(*tools, **on_server or {})])
            running = running_sidecar(tmp_path, spec, environment, more_specs=more_specs, options=options)
            agent = Agent(stack.enter_context(running), server)
            stack.callback(agent.http.close)
            stack.callback(server.release)
            return agent

        yield start
