"""Describing pods, starting them, and acting inside them."""

import json
import subprocess
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from . import node
from .kubectl import Manifest, Namespace, manifest
from .waiting import PATIENCE

AGENT_IMAGE = "localhost/agent:test"
SIDECAR = "callward-sidecar"
SIDECAR_UID = 14100
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def program(name: str, *arguments: str) -> list[str]:
    """The command that runs one of the files in ../programs."""
    return ["python", f"/programs/{name}.py", *arguments]


def container(name: str = "agent", **fields: object) -> Manifest:
    """By default it idles as root, with the runtime's usual capabilities."""
    return {
        "name": name,
        "image": AGENT_IMAGE,
        "command": ["sleep", "infinity"],
        "volumeMounts": [{"name": "programs", "mountPath": "/programs"}],
        **fields,
    }


def pod(name: str, *containers: Manifest, app: str = "", **spec: object) -> Manifest:
    """A pod with the label `app`, which policies and Services select. It defaults to the name."""
    return manifest(
        "Pod",
        name,
        metadata={"name": name, "labels": {"app": app or name}},
        spec={
            "containers": list(containers) or [container()],
            "volumes": [{"name": "programs", "configMap": {"name": "programs"}}],
            "terminationGracePeriodSeconds": 1,
            **spec,
        },
    )


@dataclass(frozen=True)
class Reply:
    status: int
    decision: str
    body: str

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class Pod:
    """One container of a pod, where commands run."""

    namespace: Namespace
    name: str
    container: str = "agent"

    def get(self) -> Manifest:
        return self.namespace.get("pod", self.name)

    def wait(self, condition: str = "condition=Ready") -> "Pod":
        arguments = ("wait", f"pod/{self.name}", f"--for={condition}", f"--timeout={PATIENCE}s")
        if self.namespace.attempt(*arguments).returncode != 0:
            description = self.namespace.kubectl("describe", "pod", self.name)
            logs = self.namespace.attempt(
                "logs", self.name, "--all-containers", "--prefix", "--ignore-errors", "--tail=30"
            )
            raise TimeoutError(f"never reached {condition}:\n{description}\n{logs.stdout}")
        return self

    def address(self, *, ipv6: bool = False) -> str:
        addresses: list[str] = [entry["ip"] for entry in self.get()["status"]["podIPs"]]
        return next(address for address in addresses if (":" in address) == ipv6)

    def restarts(self) -> int:
        status = self.get()["status"]
        containers = status.get("initContainerStatuses", []) + status["containerStatuses"]
        return sum(entry["restartCount"] for entry in containers)

    def logs(self, container: str) -> str:
        return self.namespace.kubectl("logs", self.name, "--container", container)

    def run(self, *command: str) -> str:
        return node.run(*self._exec(*command))

    def attempt(self, *command: str) -> node.Result:
        return node.attempt(*self._exec(*command))

    def background(self, *command: str) -> AbstractContextManager[subprocess.Popen[str]]:
        return node.background(*self._exec(*command))

    def curl(self, method: str, url: str, *options: str) -> Reply:
        trailer = "\n%{http_code} %header{callward-decision}"
        output = self.run("curl", "-sSg", "-m", "60", "-X", method, "-w", trailer, *options, url)
        body, _, last = output.rpartition("\n")
        status, _, decision = last.partition(" ")
        return Reply(int(status), decision, body)

    def fetch(self, client: str, method: str, url: str) -> Reply:
        """One request from curl, node, requests, httpx or aiohttp, with its default settings."""
        if client == "curl":
            return self.curl(method, url)
        command = ["node", "/programs/fetch.mjs"] if client == "node" else program("fetch", client)
        return Reply(**json.loads(self.run(*command, method, url)))

    def call_mcp(self, url: str, tool: str, record: str) -> Manifest:
        """What the official SDK sees: `tools` as listed, and the call's `result`."""
        seen: Manifest = json.loads(self.run(*program("mcp_client", url, tool, record)))
        return seen

    def _exec(self, *command: str) -> list[str]:
        return self.namespace.command("exec", self.name, "-c", self.container, "--", *command)


def create(namespace: Namespace, wanted: Manifest) -> Pod:
    namespace.apply(wanted)
    return Pod(namespace, wanted["metadata"]["name"], wanted["spec"]["containers"][0]["name"])


def start(namespace: Namespace, wanted: Manifest) -> Pod:
    return create(namespace, wanted).wait()
