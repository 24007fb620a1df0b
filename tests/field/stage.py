"""Running the agents as protected pods, with a person who answers their approvals."""

import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import trustme

from cluster.harness import node, pods, policies
from cluster.harness.approvals import cli
from cluster.harness.kubectl import Manifest, Namespace, manifest
from cluster.harness.waiting import eventually

from .frameworks import ENVIRONMENTS, EXAMPLES, Framework
from .model_server import LiveModel, tickets
from .outcomes import Run
from .scenarios import REJECTION
from .world import Endpoint, World

DRIVER = Path(__file__).with_name("work_tickets.py")


def _listen_on_node(address: str) -> socket.socket:
    """A socket that pods can reach. This process stays on the caller's network, where a live model is."""

    def listen(pid: int) -> socket.socket:
        with open(f"/proc/{pid}/ns/net") as network:
            os.setns(network, os.CLONE_NEWNET)
        return socket.create_server((address, 0))

    # Only the thread that is made for it changes its network.
    with node.background("sh", "-c", "echo $$; exec sleep 600") as resident, ThreadPoolExecutor(1) as thread:
        assert resident.stdout
        return thread.submit(listen, int(resident.stdout.readline())).result()


def _pod_name(framework: Framework) -> str:
    return framework.name.replace("_", "-")


class Stage:
    def __init__(self, agents: Namespace, outside: Namespace) -> None:
        self.agents, self.outside = agents, outside
        [machine] = outside.get("nodes")["items"]
        addresses = machine["status"]["addresses"]
        self.address: str = next(one["address"] for one in addresses if one["type"] == "InternalIP")
        self.worlds: dict[str, World] = {}

    def run(self, frameworks: list[Framework], live: LiveModel | None) -> dict[str, Run]:
        """All at once, since each spends most of its time waiting for the person."""
        with ExitStack() as stack:
            self.agents.apply(*self._environments_volume())
            stack.callback(
                self.agents.kubectl, "delete", "persistentvolume", self.agents.name, "--wait=false"
            )
            for framework in frameworks:
                name = _pod_name(framework)
                tools, model = self._endpoint(f"{name}-tools"), self._endpoint(f"{name}-model")
                world = self.worlds[name] = World(framework, tools, model, live)
                stack.enter_context(world.serving())
                policies.enact(self.agents, policies.policy(name, **world.spec))
            self._await_services()
            for name, world in self.worlds.items():
                self.agents.apply(*self._agent(name, world))
            try:
                eventually(self._attend, "the agents to finish", seconds=3600 if live else 600)
            except TimeoutError as error:
                error.add_note(self.agents.kubectl("describe", "pods"))
                raise
        return {
            world.framework.name: Run.of(world, pods.Pod(self.agents, name))
            for name, world in self.worlds.items()
        }

    def _environments_volume(self) -> list[Manifest]:
        """In place of eight large images, pods of the small test image mount the node's environments."""
        name, size = self.agents.name, {"storage": "10Gi"}
        kind = {"accessModes": ["ReadOnlyMany"], "storageClassName": name}
        volume = {**kind, "capacity": size, "hostPath": {"path": str(ENVIRONMENTS)}}
        claim = {**kind, "resources": {"requests": size}, "volumeName": name}
        return [
            manifest("PersistentVolume", name, spec=volume),
            manifest("PersistentVolumeClaim", "environments", spec=claim),
        ]

    def _endpoint(self, name: str) -> Endpoint:
        endpoint = Endpoint(f"{name}.{self.outside.name}.svc", _listen_on_node(self.address), trustme.CA())
        ports = [{"port": endpoint.port}]
        self.outside.apply(
            manifest("Service", name, spec={"ports": ports}),
            manifest(
                "EndpointSlice",
                name,
                "discovery.k8s.io/v1",
                metadata={"name": name, "labels": {"kubernetes.io/service-name": name}},
                addressType="IPv4",
                ports=[{"name": "", **ports[0]}],
                endpoints=[{"addresses": [self.address]}],
            ),
        )
        return endpoint

    def _await_services(self) -> None:
        probe = pods.start(self.outside, pods.pod("probe"))
        endpoints = [at for world in self.worlds.values() for at in (world.tools_at, world.model_at)]
        checks = " && ".join(f": </dev/tcp/{at.host}/{at.port}" for at in endpoints)
        eventually(
            lambda: probe.attempt("timeout", "10", "bash", "-c", checks).returncode == 0, "the Services"
        )

    def _agent(self, name: str, world: World) -> list[Manifest]:
        framework = world.framework
        files = {
            path.name: path.read_text() for path in (framework.agent, EXAMPLES / "operations.py", DRIVER)
        }
        files |= {"tickets.json": json.dumps(tickets(world.scenarios)), "roots.pem": world.model_at.ca}
        variables = {**world.variables, "SSL_CERT_FILE": "/app/roots.pem", "HOME": "/tmp"}
        container = pods.container(
            command=[str(framework.python), DRIVER.name, f"/app/{framework.agent.name}", "tickets.json"],
            workingDir="/app",
            env=[{"name": key, "value": value} for key, value in variables.items()],
            securityContext=pods.RESTRICTED,
            volumeMounts=[
                {"name": "app", "mountPath": "/app"},
                {"name": "environments", "mountPath": str(ENVIRONMENTS), "readOnly": True},
            ],
        )
        volumes = [
            {"name": "app", "configMap": {"name": name}},
            {
                "name": "environments",
                "persistentVolumeClaim": {"claimName": "environments", "readOnly": True},
            },
        ]
        pod = pods.pod(name, container, volumes=volumes, restartPolicy="Never")
        return [manifest("ConfigMap", name, data=files), pod]

    def _attend(self) -> bool:
        """Answers what is pending. True once every agent has ended."""
        items = self.agents.get("pods,toolapprovals")["items"]
        for item in items:
            if item["kind"] == "ToolApproval" and not item["spec"].get("votes"):
                self._answer(item)
        return all(
            item["status"]["phase"] in ("Succeeded", "Failed") for item in items if item["kind"] == "Pod"
        )

    def _answer(self, approval: Manifest) -> None:
        world = self.worlds[approval["spec"]["agent"]["pod"]]
        if answer := world.answer(approval["spec"]["call"]["tool"]):
            reason = ["--reason", REJECTION] if answer == "reject" else []
            node.run(
                cli(), "approvals", answer, approval["metadata"]["name"], "-n", self.agents.name, *reason
            )
