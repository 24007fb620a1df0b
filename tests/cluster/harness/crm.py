"""examples/crm on the cluster: its agents, and its back office."""

import json
import secrets
from dataclasses import dataclass

import yaml

from . import node, pods, policies
from .kubectl import Manifest, Namespace
from .pods import Pod
from .waiting import eventually

EXAMPLE = node.ROOT / "examples/crm"
URL = "http://crm:8080"
POLICY = yaml.safe_load((EXAMPLE / "policy.yaml").read_text())
ROUTES = {tool["name"]: (tool["method"], tool["path"]) for tool in POLICY["spec"]["servers"][1]["tools"]}


def _workloads() -> list[Manifest]:
    text = (EXAMPLE / "workloads.yaml").read_text().replace("python:3.13-slim", pods.AGENT_IMAGE)
    return list(yaml.safe_load_all(text))


@dataclass(frozen=True)
class Told:
    """What an agent is told: Callward's `refusal`, if there is one, and the reply's `text`."""

    refusal: Manifest
    text: str

    @property
    def reason(self) -> str | None:
        return self.refusal.get("reason")


@dataclass(frozen=True)
class SalesAgent:
    pod: Pod
    protocol: str

    def call(self, tool: str, **arguments: object) -> Told:
        if self.protocol == "mcp":
            result = self.ask("tools/call", name=tool, arguments=arguments)
            text = "\n".join(part["text"] for part in result["content"])
            return Told(result.get("_meta", {}).get("callward.dev/decision", {}), text)
        method, path = ROUTES.get(tool, ("POST", f"/{tool}"))
        url = f"{URL}/api{path.format(id=arguments.pop('id', ''))}"
        if method == "POST":
            options = ["--json", json.dumps(arguments)]
        else:
            options = [
                word for name, value in arguments.items() for word in ("--url-query", f"{name}={value}")
            ]
        reply = self.pod.curl(method, url, *options)
        return Told(reply.json() if "reason" in reply.json() else {}, reply.body)

    def ask(self, method: str, **params: object) -> Manifest:
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        result: Manifest = self.pod.curl("POST", f"{URL}/mcp", "--json", json.dumps(message)).json()["result"]
        return result

    def catalogue(self) -> dict[str, Manifest]:
        return {tool["name"]: tool for tool in self.ask("tools/list")["tools"]}


@dataclass(frozen=True)
class Crm:
    namespace: Namespace
    token: str

    @classmethod
    def start(cls, namespace: Namespace, more_agents: dict[str, str]) -> "Crm":
        """As docs/crm.md says. `more_agents` has the name and the tenant of each further agent."""
        crm = cls(namespace, secrets.token_hex(16))
        namespace.kubectl("create", "secret", "generic", "crm-token", f"--from-literal=token={crm.token}")
        namespace.kubectl("create", "configmap", "crm", f"--from-file={EXAMPLE}")
        namespace.kubectl("apply", f"--filename={EXAMPLE}/policy.yaml")
        wanted = _workloads()
        for name, tenant in more_agents.items():
            agent = _workloads()[-1]
            agent["metadata"]["name"], agent["metadata"]["labels"]["tenant"] = name, tenant
            wanted.append(agent)
        namespace.apply(*wanted)
        for name in ("crm", "sales-agent", *more_agents):
            Pod(namespace, name).wait()
        policies.await_status(namespace, "sales-agent", upToDatePods=1 + len(more_agents))
        routed = ("curl", "-sm", "2", f"{URL}/api/invoices/inv-1", "--fail")
        eventually(lambda: Pod(namespace, "sales-agent").attempt(*routed).returncode == 0, "the Service")
        return crm

    def table(self, name: str) -> dict[str, Manifest]:
        return self._staff("GET", name)

    def rows(self, table: str, **fields: object) -> list[Manifest]:
        return [row for row in self.table(table).values() if fields.items() <= row.items()]

    def patch(self, path: str, **fields: object) -> None:
        self._staff("PATCH", path, "--json", json.dumps(fields))

    def add(self, table: str, **fields: object) -> str:
        """A record for one test alone, by default acme's."""
        record = secrets.token_hex(4)
        self.patch(f"{table}/{record}", **{"tenant": "acme", **fields})
        return record

    def _staff(self, method: str, path: str, *options: str) -> Manifest:
        token = ("-H", f"Authorization: Bearer {self.token}")
        server = Pod(self.namespace, "crm", "crm")
        reply = server.curl(method, f"http://127.0.0.1:8080/staff/{path}", *token, *options)
        assert reply.status == 200, reply
        found: Manifest = reply.json()
        return found
