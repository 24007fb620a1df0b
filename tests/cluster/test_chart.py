"""What the chart renders, and the rights that it gives."""

import json

import pytest
import yaml

from .harness import node
from .harness.product import CHART, SYSTEM

pytestmark = pytest.mark.usefixtures("cluster")

SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
POD_FIELDS = {
    "priorityClassName": "critical",
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
    "topologySpreadConstraints": [SPREAD],
}
# A setting, and the operator's argument that it must become.
ARGUMENTS = {
    'image.repository="registry.example/callward"': "--sidecar-image=registry.example/callward:",
    'image.tag="2"': "--sidecar-image=callward:2",
    'image.pullPolicy="Always"': "--sidecar-pull-policy=Always",
    'image.pullSecrets=["login"]': "--sidecar-pull-secret=login",
    "emergencyBypass=true": "--bypass",
    'environments.uat="pre_prod"': "--environment=uat=pre_prod",
    'clusterDomain="corp.example"': "--cluster-domain=corp.example",
    "sidecar.uid=2000000": "--sidecar-uid=2000000",
    'sidecar.resources.limits.memory="1Gi"': '--sidecar-resources={"limits":{"memory":"1Gi"}',
    "sidecar.limits.bodyBytes=4194304": "--limits=bodyBytes=4194304",
    'approvals.keepFor="2h"': "--keep-approvals=2h",
    'approvals.notificationSecret="chat"': "--notifications-dir=",
    'certificates.renewEvery="48h"': "--renew-every=48h",
    'certificates.overlap="1h30m"': "--overlap=1h30m",
    'certificates.certManager.issuerRef.name="internal"': "--cert-manager",
    "store.spoolBytes=8388608": "--spool-bytes=8388608",
}
BAD_SETTINGS = [
    "replica=3",
    "replicas=0",
    'store.keepFor="0h"',
    'store.keepFor="30d"',
    'store.tracesUrl="collector:4318"',
    'emergencyBypass="yes"',
    'image.pullPolicy="Sometimes"',
    'environments.uat="testing"',
    "sidecar.uid=0",
    "sidecar.limits.bodyByte=1",
    "sidecar.limits.headerBytes=100",
    "sidecar.limits.jsonDepth=1000",
    'certificates.renewEvery="90d"',
    'certificates.certManager.issuerRef.kind="Issuer"',
]


def template(*settings):
    return node.attempt("helm", "template", "callward", str(CHART), *(f"--set-json={s}" for s in settings))


def render(*settings, name="callward"):
    """The objects of this name, by their kind."""
    result = template(*settings)
    assert result.returncode == 0, result.stderr
    objects = yaml.safe_load_all(result.stdout)
    return {one["kind"]: one for one in objects if one and one["metadata"]["name"] == name}


def test_it_renders_the_same_twice():
    first = template().stdout
    assert "kind: Deployment" in first
    assert template().stdout == first


def test_it_leaves_out_what_the_operator_fills_in():
    objects = render()
    assert "data" not in objects["Secret"]
    assert "caBundle" not in json.dumps(objects)


@pytest.mark.parametrize("setting", BAD_SETTINGS)
def test_the_schema_refuses_a_bad_value(setting):
    result = template(setting)
    assert result.returncode != 0
    assert "schema" in result.stderr


@pytest.mark.parametrize("setting", ARGUMENTS)
def test_a_value_reaches_the_operator(setting):
    (operator,) = render(setting)["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert any(argument.startswith(ARGUMENTS[setting]) for argument in operator["args"])


def test_values_shape_the_operators_pods():
    values = {
        **POD_FIELDS,
        "replicas": 3,
        "image": {"repository": "own", "tag": "2", "pullPolicy": "Never", "pullSecrets": ["login"]},
        "podLabels": {"team": "platform"},
        "podAnnotations": {"owner": "platform"},
        "podSecurityContext": {"runAsUser": 1234},
        "securityContext": {"runAsGroup": 4321},
        "resources": {"limits": {"memory": "1Gi"}},
    }
    deployment = render(*(f"{name}={json.dumps(value)}" for name, value in values.items()))["Deployment"]
    metadata, pod = (deployment["spec"]["template"][part] for part in ("metadata", "spec"))
    (operator,) = pod["containers"]
    assert deployment["spec"]["replicas"] == 3
    assert {field: pod[field] for field in POD_FIELDS} == POD_FIELDS
    assert metadata["labels"]["team"] == metadata["annotations"]["owner"] == "platform"
    assert (pod["securityContext"]["runAsUser"], operator["securityContext"]["runAsGroup"]) == (1234, 4321)
    assert (operator["image"], operator["imagePullPolicy"]) == ("own:2", "Never")
    assert pod["imagePullSecrets"] == [{"name": "login"}]
    assert operator["resources"]["limits"] == {"memory": "1Gi"}


def test_values_shape_the_store():
    values = {
        "keepFor": "48h",
        "tracesUrl": "http://c/v1/traces",
        "volume": {"size": "1Gi", "storageClass": "s"},
    }
    objects = render(f"store={json.dumps(values)}", 'nodeSelector={"pool": "a"}', name="callward-store")
    pod, claim = objects["Deployment"]["spec"]["template"]["spec"], objects["PersistentVolumeClaim"]["spec"]
    assert {"--keep=48h", "--traces-url=http://c/v1/traces"} <= set(pod["containers"][0]["args"])
    assert pod["nodeSelector"] == {"pool": "a"}
    assert (claim["resources"]["requests"]["storage"], claim["storageClassName"]) == ("1Gi", "s")


def test_only_postgres_allows_more_stores_and_it_needs_no_volume():
    assert "needs store.postgresSecret" in template("store.replicas=2").stderr
    objects = render("store.replicas=2", 'store.postgresSecret="audit"', name="callward-store")
    assert "PersistentVolumeClaim" not in objects
    assert objects["Deployment"]["spec"]["replicas"] == 2


def test_without_the_store_nothing_points_to_it():
    assert not render("store.enabled=false", name="callward-store")
    assert "--store-address" not in json.dumps(render("store.enabled=false"))


def test_a_single_replica_has_no_budget_that_would_block_a_drain():
    assert "PodDisruptionBudget" in render()
    assert "PodDisruptionBudget" not in render("replicas=1")


def test_the_operators_pods_meet_the_restricted_standard(callward):
    label = ("label", "namespace", SYSTEM.name, "pod-security.kubernetes.io/enforce=restricted")
    result = SYSTEM.attempt(*label, "--dry-run=server", "--warnings-as-errors")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("request_", "answer"),
    [
        (f"get secret/callward --namespace={SYSTEM.name}", "yes"),
        (f"get secret/other --namespace={SYSTEM.name}", "no"),
        (f"list secrets --namespace={SYSTEM.name}", "no"),
        ("get secret/callward --namespace=default", "no"),
        ("list secrets --all-namespaces", "no"),
        ("create pods --namespace=default", "no"),
        ("create pods --subresource=exec --namespace=default", "no"),
        ("patch toolpolicies --namespace=default", "no"),
        ("patch namespaces", "no"),
        ("patch mutatingwebhookconfigurations/other", "no"),
    ],
)
def test_the_operator_has_few_rights(callward, request_, answer):
    account = f"--as=system:serviceaccount:{SYSTEM.name}:callward"
    assert node.attempt("kubectl", "auth", "can-i", *request_.split(), account).stdout.strip() == answer
