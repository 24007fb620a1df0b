"""Real policies, Pod objects and bound tokens. The pods are never scheduled."""

import asyncio
import secrets
from dataclasses import dataclass, field

from bench.api_server import ApiServer
from cluster.harness import node, pods, policies
from cluster.harness.kubectl import ENVIRONMENT, Manifest, manifest
from cluster.harness.replicas import AUDIENCE
from cluster.harness.workloads import NEVER_SCHEDULED

CALLWARD = "/apis/callward.dev/v1alpha1"
POLICIES_PER_NAMESPACE = 20
RUN_LABEL = "benchmark"


def policy(name: str) -> Manifest:
    """Two servers, thirteen tools, a condition and a model provider."""
    tools: list[Manifest] = [{"name": f"tool_{number}", "action": "read"} for number in range(10)]
    rule = {
        "name": "large",
        "match": {"tools": ["put_record"]},
        "when": "args.amount > 500",
        "decision": "deny",
    }
    return policies.policy(
        name,
        servers=[
            policies.rest_server("records", f"https://{name}.example/api"),
            policies.server("tools", "http://tools:8080/mcp", tools, protocol="mcp"),
        ],
        passthrough=[{"host": "models.example", "port": 443}],
        rules=[rule],
    )


def pod(name: str, app: str) -> Manifest:
    wanted = pods.pod(name, app=app, serviceAccountName="agent", **NEVER_SCHEDULED)
    wanted["spec"]["terminationGracePeriodSeconds"] = 0
    return wanted


@dataclass(frozen=True)
class Population:
    """Policy 0 selects pod 0 alone, the others share the rest, and one guardrail selects all."""

    api: ApiServer
    policy_count: int
    name: str = field(default_factory=lambda: f"bench-{secrets.token_hex(3)}")

    def namespace_of(self, policy: int) -> str:
        return f"{self.name}-{policy // POLICIES_PER_NAMESPACE}"

    @property
    def namespaces(self) -> set[str]:
        return set(map(self.namespace_of, range(self.policy_count)))

    @property
    def first_policy(self) -> str:
        return f"{CALLWARD}/namespaces/{self.namespace_of(0)}/toolpolicies/agent-0"

    @property
    def guardrail(self) -> str:
        return f"{CALLWARD}/clustertoolpolicies/{self.name}"

    async def create(self, pod_count: int) -> list[str]:
        """Gives each pod's token."""
        await asyncio.gather(*map(self._create_namespace, self.namespaces))
        spec = {"namespaceSelector": {"matchLabels": {RUN_LABEL: self.name}}, "posture": "permissive"}
        guardrail = manifest("ClusterToolPolicy", self.name, "callward.dev/v1alpha1", spec=spec)
        await self.api.text("POST", f"{CALLWARD}/clustertoolpolicies", guardrail)
        await asyncio.gather(*map(self._create_policy, range(self.policy_count)))
        return await asyncio.gather(*map(self._create_pod, range(pod_count)))

    def delete(self) -> None:
        node.run("kubectl", "delete", "clustertoolpolicy", self.name, "--ignore-not-found")
        node.run("kubectl", "delete", "namespaces", f"--selector={RUN_LABEL}={self.name}")

    async def _create_namespace(self, name: str) -> None:
        metadata = {"name": name, "labels": {ENVIRONMENT: "production", RUN_LABEL: self.name}}
        await self.api.text("POST", "/api/v1/namespaces", manifest("Namespace", name, metadata=metadata))
        await self.api.text(
            "POST", f"/api/v1/namespaces/{name}/serviceaccounts", manifest("ServiceAccount", "agent")
        )

    async def _create_policy(self, number: int) -> None:
        path = f"{CALLWARD}/namespaces/{self.namespace_of(number)}/toolpolicies"
        await self.api.text("POST", path, policy(f"agent-{number}"))

    async def _create_pod(self, number: int) -> str:
        selected_by = number and 1 + number % (self.policy_count - 1)
        name, place = f"pod-{number}", f"/api/v1/namespaces/{self.namespace_of(selected_by)}"
        await self.api.text("POST", f"{place}/pods", pod(name, f"agent-{selected_by}"))
        binding = {"apiVersion": "v1", "kind": "Pod", "name": name}
        spec = {"audiences": [AUDIENCE], "boundObjectRef": binding, "expirationSeconds": 7200}
        issued = await self.api.call("POST", f"{place}/serviceaccounts/agent/token", {"spec": spec})
        return str(issued["status"]["token"])
