"""Agents whose writes escalate, and the people who answer them."""

import json
import os
from dataclasses import dataclass

from support.locations import built_program

from . import node, pods, policies
from .kubectl import Manifest, Namespace, manifest
from .pods import Pod, Reply
from .servers import Servers, arrivals, listening
from .waiting import PATIENCE, eventually

# Markup for a browser, a terminal and Slack, and a mark that turns text around.
HOSTILE = "<img src=x> \x1b[2J \x9b \u202e <!channel> <https://example.com|*here*>"
INVISIBLE = {"\x1b", "\x9b", "\u202e"}


def cli() -> str:
    """The command line that was built for the image."""
    return str(built_program("callward", "debug" if os.environ.get("PROFILE") == "dev" else "release"))


def start_receiver(namespace: Namespace) -> Pod:
    return pods.start(namespace, pods.pod("receiver", listening("receiver", 8080, pods.program("receiver"))))


def answer_patch(decision: str, reason: str = "") -> Manifest:
    return {"spec": {"answer": {"decision": decision, "reason": reason}}}


@dataclass(frozen=True)
class Agents:
    """A Deployment's two replicas, and a pod of its own with the same labels and service account."""

    namespace: Namespace
    servers: Servers
    replicas: list[Pod]
    other: Pod

    @classmethod
    def start(cls, namespace: Namespace, servers: Servers) -> "Agents":
        policies.enact(namespace, policies.standard(servers))
        labels = {"app": "agent", "replicated": "yes"}
        template = {"metadata": {"labels": labels}, "spec": pods.pod("agent")["spec"]}
        spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
        namespace.apply(manifest("Deployment", "agent", "apps/v1", spec=spec))
        other = pods.start(namespace, pods.pod("other", app="agent"))
        namespace.kubectl("rollout", "status", "deployment/agent", f"--timeout={PATIENCE}s")
        for role in ("approver", "viewer"):
            binding = (role, f"--clusterrole=callward-{role}", f"--user={role}-1", f"--user={role}-2")
            namespace.kubectl("create", "rolebinding", *binding)
            namespace.await_right(f"{role}-1", "get", "toolapprovals")
        found = namespace.get("pods", "--selector=replicated")["items"]
        return cls(namespace, servers, [Pod(namespace, it["metadata"]["name"]) for it in found], other)

    def enact(self, **spec: object) -> None:
        self.namespace.apply(policies.standard(self.servers, "agent", **spec))
        policies.await_status(self.namespace, "agent", upToDatePods=3)

    def url(self, record: str) -> str:
        return f"{self.servers.rest}/records/{record}"

    def put(self, record: str, body: object = None, pod: Pod | None = None) -> Reply:
        return (pod or self.replicas[0]).curl("PUT", self.url(record), "--json", json.dumps(body or {}))

    def put_command(self, record: str, *options: str) -> list[str]:
        """The same call as `put`, to run in the background. `record` may hold one of curl's ranges."""
        return ["curl", "-s", "-m", "540", "-X", "PUT", "--json", "{}", *options, self.url(record)]

    def ask(self, record: str, body: object = None, pod: Pod | None = None) -> str:
        """The name of the approval that the call is told to wait for."""
        reply = self.put(record, body, pod)
        assert (reply.status, reply.decision) == (403, "escalate"), reply
        return str(reply.json()["approval"])

    def runs(self, marker: str) -> int:
        return len(arrivals(self.servers.tools, marker))

    def approvals(self) -> list[Manifest]:
        return list(self.namespace.get("toolapprovals")["items"])

    def await_approval(self) -> str:
        return str(eventually(self.approvals, "an approval")[0]["metadata"]["name"])

    def await_phase(self, name: str, phase: str) -> None:
        self.namespace.wait(f"toolapproval/{name}", f"jsonpath={{.status.phase}}={phase}")

    def patch(self, name: str, patch: Manifest, *options: str) -> node.Result:
        return self.namespace.attempt(
            "patch", "toolapproval", name, "--type=merge", "--patch", json.dumps(patch), *options
        )

    def approve(self, name: str, user: str = "approver-1", *options: str) -> None:
        result = self.patch(name, answer_patch("approve"), f"--as={user}", *options)
        assert result.returncode == 0, result.stderr

    def refusal(self, name: str, patch: Manifest, *options: str) -> str:
        result = self.patch(name, patch, *options)
        assert result.returncode != 0, f"accepted: {patch}"
        return result.stderr
