"""One cluster, one release and a few shared pods for the whole run.

With CALLWARD_KEEP_CLUSTER=1 a running cluster is reused and left up.
"""

import secrets
from collections.abc import Callable, Iterator

import pytest

from .harness import node, pods, policies, product
from .harness.approvals import Agents
from .harness.escapes import Escapes
from .harness.kubectl import ENVIRONMENT, Namespace
from .harness.pods import Pod
from .harness.servers import Servers

type NewNamespace = Callable[[str, dict[str, str]], Namespace]


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    # Building the images can take far longer than any test, so only test bodies are timed.
    for item in items:
        if item.path.is_relative_to(node.ROOT / "tests/cluster"):
            item.add_marker(pytest.mark.timeout(600, func_only=True))


@pytest.fixture(scope="session")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    try:
        if not (node.KEEP and node.is_up()):
            node.control("up")
            node.build_and_load("tests/tools/agent-image", tmp_path_factory.mktemp("agent") / "tar")
        yield
    finally:
        if not node.KEEP:
            node.control("down")


@pytest.fixture(scope="session")
def callward(cluster: None, tmp_path_factory: pytest.TempPathFactory) -> None:
    node.build_and_load("tests/image", tmp_path_factory.mktemp("callward") / "tar")
    if product.is_installed():
        product.reinstall()
    else:
        product.install()


@pytest.fixture(scope="session")
def new_namespace(cluster: None) -> Iterator[NewNamespace]:
    """Makes namespaces from a prefix and labels. They last until the run ends."""
    made: list[Namespace] = []

    def make(prefix: str, labels: dict[str, str]) -> Namespace:
        made.append(Namespace.make(prefix, labels))
        return made[-1]

    yield make
    if node.KEEP:
        for namespace in made:
            namespace.delete()


@pytest.fixture(scope="session")
def enrolled(callward: None, new_namespace: NewNamespace) -> Callable[[str], Namespace]:
    """Makes a namespace with the given environment."""
    return lambda environment: new_namespace(environment.lower(), {ENVIRONMENT: environment})


@pytest.fixture(scope="session")
def unenrolled(new_namespace: NewNamespace) -> Namespace:
    return new_namespace("unenrolled", {})


@pytest.fixture(scope="session")
def servers(new_namespace: NewNamespace) -> Servers:
    return Servers.start(new_namespace("servers", {}))


@pytest.fixture(scope="session")
def escapes(servers: Servers) -> Escapes:
    return Escapes(servers)


@pytest.fixture(scope="session")
def unprotected(unenrolled: Namespace) -> Pod:
    """An agent without a sidecar."""
    return pods.start(unenrolled, pods.pod("agent"))


@pytest.fixture(scope="session")
def staging(enrolled: Callable[[str], Namespace], servers: Servers) -> Pod:
    """An agent under the standard policy. It is shared: leave it and its policy as they are."""
    return policies.protect(enrolled("staging"), policies.standard(servers))


@pytest.fixture(scope="session")
def production(enrolled: Callable[[str], Namespace], servers: Servers) -> Pod:
    """The same agent and policy as in staging, and shared too."""
    return policies.protect(enrolled("production"), policies.standard(servers))


@pytest.fixture(scope="session")
def escalating_agents(enrolled: Callable[[str], Namespace], servers: Servers) -> Agents:
    return Agents.start(enrolled("production"), servers)


@pytest.fixture
def agents(escalating_agents: Agents) -> Agents:
    """Shared pods whose writes escalate, with no approvals yet and a policy that holds no call."""
    escalating_agents.namespace.kubectl("delete", "toolapprovals", "--all", "--wait=false")
    escalating_agents.enact()
    return escalating_agents


@pytest.fixture
def marker() -> str:
    """A record id that finds one test's calls in a server's log."""
    return secrets.token_hex(8)
