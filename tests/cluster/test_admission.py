"""Admission refuses any pod that could get round its sidecar, and names the field."""

import json

import pytest

from .harness import pods
from .harness.pods import SIDECAR, SIDECAR_UID, container
from .harness.servers import arrivals


def selected(*containers, **spec):
    """A pod that the standard policy selects."""
    return pods.pod("candidate", *containers, app="agent", **spec)


def context(**fields):
    return {"securityContext": fields}


def adding(capability):
    return context(capabilities={"add": [capability]})


def mounting(volume):
    return {"volumeMounts": [{"name": volume, "mountPath": "/taken"}]}


# Case: the field, and a container with a fault there.
UNSAFE_CONTAINERS = {
    "privileged": ("securityContext.privileged", context(privileged=True)),
    "escalation": (
        "securityContext.allowPrivilegeEscalation",
        context(allowPrivilegeEscalation=True),
    ),
    "sidecar uid": ("securityContext.runAsUser", context(runAsUser=SIDECAR_UID)),
    "state volume": ("volumeMounts[0]", mounting("callward-state")),
    "token volume": ("volumeMounts[0]", mounting("callward-token")),
    **{
        capability: ("securityContext.capabilities.add", adding(capability))
        for capability in ("NET_ADMIN", "CAP_NET_ADMIN", "NET_RAW", "SETUID", "SYS_ADMIN", "ALL")
    },
}

UNSAFE_SPECS = {
    "spec.hostNetwork": {"hostNetwork": True},
    "spec.hostPID": {"hostPID": True},
    "spec.shareProcessNamespace": {"shareProcessNamespace": True},
    "spec.securityContext.runAsUser": context(runAsUser=SIDECAR_UID),
    "spec.volumes[1]": {
        "volumes": [
            {"name": "programs", "emptyDir": {}},
            # The kubelet keeps every pod's volumes on the node, the sidecar's too.
            {"name": "node", "hostPath": {"path": "/"}},
        ]
    },
}


def assert_refused_by_callward(message, field):
    assert "admission webhook" in message
    assert field in message


@pytest.mark.parametrize("field", UNSAFE_SPECS)
def test_an_unsafe_pod_is_refused(production, field):
    assert_refused_by_callward(production.namespace.refusal(selected(**UNSAFE_SPECS[field])), field)


@pytest.mark.parametrize("case", UNSAFE_CONTAINERS)
def test_an_unsafe_container_is_refused(production, case):
    field, fault = UNSAFE_CONTAINERS[case]
    message = production.namespace.refusal(selected(container(**fault)))
    assert_refused_by_callward(message, f"spec.containers[0].{field}")


def test_an_unsafe_init_container_is_refused(production):
    wanted = selected(initContainers=[container("prepare", **adding("NET_ADMIN"))])
    message = production.namespace.refusal(wanted)
    assert_refused_by_callward(message, "spec.initContainers[0].securityContext.capabilities.add")


def test_a_pod_that_no_policy_selects_is_left_alone(production):
    stored = production.namespace.admitted(pods.pod("other", hostNetwork=True))
    assert "initContainers" not in stored["spec"]


def test_an_injected_pod_is_admitted_again_unchanged(production):
    injected = production.namespace.admitted(selected())
    assert production.namespace.admitted(injected)["spec"] == injected["spec"]


@pytest.mark.parametrize("name", ["callward-setup", SIDECAR])
def test_a_forged_container_is_refused(production, name):
    wanted = selected(initContainers=[container(name)])
    assert_refused_by_callward(production.namespace.refusal(wanted), "spec.initContainers")


@pytest.mark.parametrize(
    "change",
    [{"image": pods.AGENT_IMAGE}, {"command": ["true"]}, {"env": [{"name": "LD_PRELOAD"}]}],
    ids=["image", "command", "env"],
)
@pytest.mark.parametrize("index", [0, 1], ids=["setup", "sidecar"])
def test_an_altered_container_is_refused(production, index, change):
    injected = production.namespace.admitted(selected())
    injected["spec"]["initContainers"][index].update(change)
    message = production.namespace.refusal(injected)
    assert_refused_by_callward(message, f"spec.initContainers[{index}]")


def test_a_volume_that_stands_in_for_the_sidecars_is_refused(production):
    wanted = selected()
    wanted["spec"]["volumes"].append({"name": "callward-state", "configMap": {"name": "programs"}})
    assert_refused_by_callward(production.namespace.refusal(wanted), "spec.volumes[1]")


def patch(pod, spec, *options):
    change = json.dumps({"spec": spec})
    return pod.namespace.attempt("patch", "pod", pod.name, "--patch", change, *options)


def add_ephemeral(pod, fields, *options):
    spec = {"ephemeralContainers": [container("debug", **fields)]}
    return patch(pod, spec, "--subresource=ephemeralcontainers", *options)


@pytest.mark.parametrize("case", UNSAFE_CONTAINERS)
def test_an_unsafe_ephemeral_container_is_refused(production, case):
    field, fault = UNSAFE_CONTAINERS[case]
    result = add_ephemeral(production, fault, "--dry-run=server")
    assert_refused_by_callward(result.stderr, f"spec.ephemeralContainers[0].{field}")


def test_an_ephemeral_container_may_not_join_the_sidecars_processes(production):
    result = add_ephemeral(production, {"targetContainerName": SIDECAR}, "--dry-run=server")
    assert_refused_by_callward(result.stderr, "spec.ephemeralContainers[0].targetContainerName")


def test_an_ordinary_ephemeral_container_is_confined_too(production, servers, escapes, marker):
    host = pods.start(production.namespace, pods.pod("debugged", app="agent"))
    result = add_ephemeral(host, {})
    assert result.returncode == 0, result.stderr
    host.wait("jsonpath={.status.ephemeralContainerStatuses[0].state.running}")
    debug = pods.Pod(host.namespace, host.name, "debug")
    for attempt in ("by_name", "sidecar_uid_taken", "setuid_file", "raw_socket"):
        seen = escapes.attempt(debug, attempt, marker)
        assert arrivals(servers.tools, marker) == [], seen


@pytest.mark.parametrize(("index", "name"), [(0, "callward-setup"), (1, SIDECAR)])
def test_an_update_may_not_swap_callwards_images(production, index, name):
    spec = {"initContainers": [{"name": name, "image": pods.AGENT_IMAGE}]}
    result = patch(production, spec, "--dry-run=server")
    assert_refused_by_callward(result.stderr, f"spec.initContainers[{index}].image")


def test_an_update_may_swap_the_agents_image(production):
    spec = {"containers": [{"name": "agent", "image": "localhost/agent:next"}]}
    result = patch(production, spec, "--dry-run=server")
    assert result.returncode == 0, result.stderr
