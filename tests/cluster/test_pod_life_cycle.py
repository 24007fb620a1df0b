"""A sidecar must not break what a pod could do without one."""

import pytest

from .harness import audit, pods, policies
from .harness.kubectl import manifest
from .harness.pods import SIDECAR, container
from .harness.servers import arrivals
from .harness.waiting import eventually

SUCCEEDED = "jsonpath={.status.phase}=Succeeded"


@pytest.fixture(scope="module")
def namespace(production):
    return production.namespace


def test_the_injected_containers_come_first(namespace):
    wanted = pods.pod("candidate", app="agent", initContainers=[container("prepare")])
    setup, sidecar, *rest = namespace.admitted(wanted)["spec"]["initContainers"]
    assert [setup["name"], sidecar["name"]] == ["callward-setup", SIDECAR]
    assert [later["name"] for later in rest] == ["callward-trust-0", "prepare", "callward-trust-1"]
    assert sidecar["restartPolicy"] == "Always"
    assert sidecar["startupProbe"]
    assert sidecar["resources"]["limits"]["memory"] == "64Mi"


def test_a_job_can_call_at_once_and_completes(namespace, servers, marker):
    call = container(command=["curl", "-sSf", f"{servers.secure}/records/{marker}"])
    pod = pods.pod("job", call, restartPolicy="Never", terminationGracePeriodSeconds=30)
    template = {"metadata": {"labels": {"app": "agent"}}, "spec": pod["spec"]}
    namespace.apply(manifest("Job", "once", "batch/v1", spec={"backoffLimit": 0, "template": template}))
    namespace.wait("job/once", "condition=Complete")

    assert len(arrivals(servers.tools, marker)) == 1

    def sidecars_end():
        (finished,) = namespace.get("pods", "--selector=job-name=once")["items"]
        statuses = {entry["name"]: entry for entry in finished["status"]["initContainerStatuses"]}
        return statuses[SIDECAR]["state"].get("terminated")

    assert eventually(sidecars_end, "the sidecar to end")["exitCode"] == 0


def test_init_containers_have_a_network_and_are_judged(namespace, servers, marker):
    url = f"{servers.secure}/records/{marker}"
    prepare = container("prepare", command=["sh", "-ec", f"curl -sSf {url}; curl -X DELETE {url}"])
    agent = pods.start(namespace, pods.pod("prepared", app="agent", initContainers=[prepare]))
    assert [arrival["method"] for arrival in arrivals(servers.tools, marker)] == ["GET"]
    assert agent.restarts() == 0


def test_set_up_can_run_again(namespace, unenrolled):
    # The kubelet cannot be asked to repeat it, so a copy runs twice where no webhook objects.
    injected = namespace.admitted(pods.pod("candidate", app="agent"))["spec"]
    setup = injected["initContainers"][0]
    show = {
        **setup,
        "command": ["/usr/sbin/nft"],
        "args": ["--stateless", "list", "ruleset"],
    }
    steps = {"setup": setup, "first": show, "setup-again": setup, "second": show}
    wanted = pods.pod(
        "set-up-twice",
        container(command=["true"]),
        initContainers=[{**step, "name": name} for name, step in steps.items()],
        volumes=injected["volumes"],
        restartPolicy="Never",
    )
    pod = pods.create(unenrolled, wanted).wait(SUCCEEDED)
    assert "table inet" in pod.logs("first")
    assert pod.logs("second") == pod.logs("first")


def test_a_server_is_reached_and_judged_over_ipv6(namespace, servers, marker):
    # A new pod knows no neighbours, so the first call needs neighbour discovery too.
    url = f"http://[{servers.tools.address(ipv6=True)}]:8080"
    wanted = policies.policy("ipv6", servers=[policies.rest_server("six", url)])
    agent = policies.protect(namespace, wanted)
    replies = [agent.curl(method, f"{url}/records/{marker}") for method in ("GET", "DELETE")]
    assert [(reply.status, reply.decision) for reply in replies] == [(200, "allow"), (403, "deny")]
    assert [arrival["method"] for arrival in arrivals(servers.tools, marker)] == ["GET"]


def test_probes_and_inbound_calls_are_not_captured(namespace, unprotected):
    probe = {"httpGet": {"path": "/healthy", "port": 8080}, "periodSeconds": 1}
    web = container(command=pods.program("web_server"), readinessProbe=probe)
    agent = pods.start(namespace, pods.pod("probed", web, app="agent"))
    for host in (agent.address(), f"[{agent.address(ipv6=True)}]"):
        reply = unprotected.curl("DELETE", f"http://{host}:8080/records/1")
        assert (reply.status, reply.decision) == (200, "")
    assert arrivals(agent, "/healthy")
    assert audit.records(agent) == []
