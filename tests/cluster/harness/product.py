"""Installing Callward with its chart."""

from pathlib import Path

from . import node
from .kubectl import ENVIRONMENT, Manifest, Namespace
from .policies import policy
from .waiting import eventually

SYSTEM = Namespace("callward-system")
CHART = node.ROOT / "charts/callward"
OPERATOR = "deployment/callward"
STORE = "deployment/callward-store"


def install(*settings: str, chart: Path = CHART) -> None:
    """Installs or upgrades the release. Settings that are left out return to their defaults."""
    values = ["image.repository=localhost/callward", "image.tag=test", *settings]
    node.run(
        *("helm", "upgrade", "--install", "callward", str(chart), "--namespace", SYSTEM.name),
        *("--create-namespace", "--reset-values", "--wait", "--timeout=4m"),
        *(f"--set={value}" for value in values),
    )
    await_operator()


def is_installed() -> bool:
    return SYSTEM.attempt("get", OPERATOR).returncode == 0


def reinstall() -> None:
    """Picks up a new image under the same tag, and CRDs that Helm would leave as they are."""
    crds = node.run("helm", "show", "crds", str(node.ROOT / "charts/callward"))
    if crds.strip():
        SYSTEM.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", stdin=crds)
    SYSTEM.kubectl("rollout", "restart", "deployment")
    install()


def operator_pods() -> list[Manifest]:
    return list(SYSTEM.get("pods", "--selector=app.kubernetes.io/name=callward")["items"])


def await_operator() -> None:
    """Waits until only current replicas are left, and the API server reaches their webhooks."""
    SYSTEM.kubectl("rollout", "status", OPERATOR, "--timeout=4m")
    eventually(
        lambda: not any("deletionTimestamp" in p["metadata"] for p in operator_pods()),
        "the old replicas to end",
    )
    probe = Namespace.make("probe", {ENVIRONMENT: "staging"})
    eventually(lambda: probe.dry_run(policy("probe")).returncode == 0, "the webhooks to answer")
    probe.delete()
