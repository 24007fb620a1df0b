"""The frameworks under test, and the environment that each is installed in."""

import fcntl
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support.locations import CACHE, REPOSITORY
from support.processes import bare_environment

EXAMPLES = REPOSITORY / "examples/agents"
ENVIRONMENTS = CACHE / "field/environments"

NO_TELEMETRY = {
    "AUTOGEN_DISABLE_RUNTIME_TRACING": "true",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}


def agent_variables(model: str, model_url: str, tools_url: str) -> dict[str, str]:
    return {
        **NO_TELEMETRY,
        "MODEL": model,
        "OPENAI_BASE_URL": f"{model_url}/v1",
        "OPENAI_API_KEY": "unused",
        "MCP_URL": f"{tools_url}/mcp",
        "API_URL": tools_url,
    }


@dataclass(frozen=True)
class Framework:
    name: str
    title: str
    package: str
    agent_class: str

    @property
    def agent(self) -> Path:
        return EXAMPLES / f"{self.name}_agent.py"

    @property
    def requirements(self) -> Path:
        return EXAMPLES / f"requirements/{self.name}.txt"

    @property
    def python(self) -> Path:
        return ENVIRONMENTS / self.name / "bin/python"

    @property
    def version(self) -> str:
        return dict(line.split("==") for line in self.requirements.read_text().splitlines())[self.package]

    def install(self) -> None:
        """Does nothing unless the pins have changed."""
        folder = ENVIRONMENTS / self.name
        stamp, recipe = folder / ".callward-recipe", f"{sys.version}\n{self.requirements.read_text()}"
        ENVIRONMENTS.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if stamp.is_file() and stamp.read_text() == recipe:
                return
            shutil.rmtree(folder, ignore_errors=True)
            uv: list[str | Path] = ["uv", "--quiet", "--cache-dir", CACHE / "field/uv"]
            subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
            subprocess.run([*uv, "pip", "sync", "--python", self.python, self.requirements], check=True)
            self._compile_what_is_imported()
            stamp.write_text(recipe)

    def _compile_what_is_imported(self) -> None:
        # Pods cannot write bytecode to the environment, and compiling all of it takes minutes.
        nowhere = "https://127.0.0.1:1"
        home = {"HOME": str(ENVIRONMENTS / self.name)}
        variables = {**bare_environment(), **home, **agent_variables("none", nowhere, nowhere)}
        subprocess.run(
            [self.python, "-c", f"import {self.agent.stem}"], cwd=EXAMPLES, env=variables, check=True
        )


FRAMEWORKS = [
    Framework("langgraph", "LangGraph", "langgraph", "general"),
    Framework("pydantic_ai", "PydanticAI", "pydantic-ai-slim", "engineer"),
    Framework("crewai", "CrewAI", "crewai", "analyst"),
    Framework("openai_agents", "OpenAI Agents SDK", "openai-agents", "sensitive"),
    Framework("google_adk", "Google ADK", "google-adk", "ci-bot"),
    Framework("autogen", "AutoGen", "autogen-agentchat", "general"),
    Framework("llamaindex", "LlamaIndex", "llama-index-core", "sensitive"),
    Framework("smolagents", "smolagents", "smolagents", "analyst"),
]
