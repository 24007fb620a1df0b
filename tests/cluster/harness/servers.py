"""The servers that agents call, in a namespace that is not enrolled."""

import json
from dataclasses import dataclass

import trustme

from .kubectl import Manifest, Namespace, manifest
from .pods import Pod, container, create, pod, program
from .waiting import PATIENCE, eventually

# Service name: its pod and ports. "unlisted" is a name that no policy mentions.
SERVICES = {
    "rest": ("tools", [8080]),
    "secure": ("tools", [8443]),
    "git": ("tools", [8443]),
    "mcp": ("tools", [8000]),
    "unlisted": ("provider", [8080, 8443]),
    "provider": ("provider", [8080, 8443, 9443]),
    "postgres": ("databases", [5432]),
    "mariadb": ("databases", [3306]),
}


def listening(name: str, port: int, command: list[str], **fields: object) -> Manifest:
    # MariaDB blocks a host after too many probes, so none goes on after the start.
    probe = {"tcpSocket": {"port": port}, "periodSeconds": 1, "failureThreshold": PATIENCE}
    return container(name, command=command, startupProbe=probe, **fields)


def arrivals(server: Pod, marker: str) -> list[Manifest]:
    """What reached a server and holds the marker, by the server's own log."""
    log = server.run("cat", "/tmp/arrivals.jsonl")
    return [json.loads(line) for line in log.splitlines() if marker in line]


@dataclass(frozen=True)
class Servers:
    namespace: Namespace
    # Issued the tool servers' certificate. Policies name it; agents do not know it.
    private_ca: str
    # Issued the provider's certificate on port 8443. The agent image's own root did on 9443.
    provider_ca: str

    @classmethod
    def start(cls, namespace: Namespace) -> "Servers":
        private, provider = trustme.CA(), trustme.CA()
        servers = cls(namespace, *(ca.cert_pem.bytes().decode() for ca in (private, provider)))
        namespace.apply(*(_service(name, *target) for name, target in SERVICES.items()))
        mcp = listening("mcp", 8000, program("mcp_server"))
        postgres = listening("postgres", 5432, ["sh", "/programs/postgres.sh"])
        mariadb = listening("mariadb", 3306, ["sh", "/programs/mariadb.sh"])
        wanted = [
            pod("tools", servers._web(private, "secure", "git"), mcp),
            pod("provider", servers._web(provider, "provider", "unlisted")),
            pod("databases", postgres, mariadb),
        ]
        for created in [create(namespace, one) for one in wanted]:
            created.wait()
        eventually(servers._all_routed, "the Services to be routed")
        return servers

    def host(self, service: str) -> str:
        return f"{service}.{self.namespace.name}.svc"

    def cluster_ip(self, service: str) -> str:
        return str(self.namespace.get("service", service)["spec"]["clusterIP"])

    @property
    def rest(self) -> str:
        return f"http://{self.host('rest')}:8080"

    @property
    def secure(self) -> str:
        return f"https://{self.host('secure')}:8443"

    @property
    def git(self) -> str:
        return f"https://{self.host('git')}:8443"

    @property
    def mcp(self) -> str:
        return f"http://{self.host('mcp')}:8000/mcp"

    @property
    def tools(self) -> Pod:
        """Serves rest, secure and git."""
        return Pod(self.namespace, "tools", "web")

    @property
    def mcp_tools(self) -> Pod:
        return Pod(self.namespace, "tools", "mcp")

    @property
    def provider(self) -> Pod:
        return Pod(self.namespace, "provider", "web")

    def _web(self, ca: trustme.CA, *services: str) -> Manifest:
        hosts = [self.host(service) for service in services]
        identity = ca.issue_cert(*hosts).private_key_and_cert_chain_pem.bytes().decode()
        env = [{"name": "TLS_IDENTITY", "value": identity}]
        return listening("web", 8080, program("web_server", *hosts), env=env)

    def _all_routed(self) -> bool:
        checks = [f": </dev/tcp/{self.host(name)}/{to[1][0]}" for name, to in SERVICES.items()]
        return self.provider.attempt("bash", "-c", " && ".join(checks)).returncode == 0


def _service(name: str, app: str, ports: list[int]) -> Manifest:
    named = [{"name": f"port-{port}", "port": port} for port in ports]
    return manifest("Service", name, spec={"selector": {"app": app}, "ports": named})
