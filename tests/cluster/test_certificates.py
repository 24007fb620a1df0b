"""The operator's certificate changes, and the API server and running sidecars follow."""

import base64
import secrets

import pytest
import trustme

from .harness import pods, policies, product, replicas, traffic, trail
from .harness.kubectl import manifest
from .harness.pods import SIDECAR, Pod
from .harness.product import SYSTEM
from .harness.waiting import eventually
from .harness.workloads import has_sidecar

CERTIFICATES = "certificates.cert-manager.io"


@pytest.fixture(scope="module")
def agent(enrolled, servers):
    return policies.protect(enrolled("production"), policies.standard(servers))


@pytest.fixture
def cert_manager_definition(callward):
    """The tests play the rest of cert-manager's part by writing the Secret."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "cert-manager.io",
        "scope": "Namespaced",
        "names": {"kind": "Certificate", "plural": "certificates"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    SYSTEM.apply(manifest("CustomResourceDefinition", CERTIFICATES, "apiextensions.k8s.io/v1", spec=spec))
    SYSTEM.kubectl("wait", f"crd/{CERTIFICATES}", "--for=condition=Established", "--timeout=3m")
    yield
    SYSTEM.kubectl("delete", "secret/callward-issued", f"crd/{CERTIFICATES}", "--ignore-not-found")


def await_served(authority):
    def is_served():
        return all(replica.call("/", trust=authority).status == 404 for replica in replicas.running())

    eventually(is_served, "both replicas to serve under the authority")


def assert_followed(agent, servers):
    eventually(lambda: agent.namespace.dry_run(pods.pod("new", app="agent")).returncode == 0, "the webhooks")
    session = secrets.token_hex(8)
    agent.curl("GET", f"{servers.rest}/records/1", "-H", f"Callward-Session: {session}")
    eventually(lambda: trail.query(agent.namespace, f"--session={session}"), "a record to be shipped")
    policies.await_edit(agent, servers)


def test_the_authority_is_replaced_twice_under_steady_traffic(agent, servers):
    first = replicas.secret()["issuer.crt"]
    served = {first}

    def is_third_served():
        # With overlapping authorities the API server has a trusted one at every moment.
        assert agent.namespace.admitted(policies.policy("probe"))
        served.add(replicas.secret()["issuer.crt"])
        return len(served) >= 3

    with traffic.steady(agent, servers):
        try:
            product.install("certificates.renewEvery=20s", "certificates.overlap=15s")
            served.add(replicas.secret()["issuer.crt"])
            eventually(is_third_served, "two new authorities")
        finally:
            product.install()
        eventually(lambda: first not in replicas.secret()["ca.crt"], "the first authority to be dropped")
        await_served(replicas.secret()["issuer.crt"])
        assert_followed(agent, servers)

    # The authority in its pod's spec is no longer in use, so it has to go by the ones that it saved.
    replicas.kill(Pod(agent.namespace, agent.name, SIDECAR))
    policies.await_edit(agent, servers)


@pytest.mark.usefixtures("cert_manager_definition")
def test_cert_manager_can_take_over_renew_and_hand_back(agent, servers):
    def issue():
        authority = trustme.CA()
        leaf = authority.issue_cert(replicas.HOST)
        files = {
            "ca.crt": authority.cert_pem,
            "tls.crt": leaf.cert_chain_pems[0],
            "tls.key": leaf.private_key_pem,
        }
        data = {name: base64.b64encode(file.bytes()).decode() for name, file in files.items()}
        SYSTEM.apply(manifest("Secret", "callward-issued", type="kubernetes.io/tls", data=data))
        return authority.cert_pem.bytes().decode()

    with traffic.steady(agent, servers):
        try:
            authority = issue()
            product.install("certificates.certManager.issuerRef.name=internal")
            wanted = SYSTEM.get(f"{CERTIFICATES}/callward")["spec"]
            assert (wanted["secretName"], wanted["dnsNames"]) == ("callward-issued", [replicas.HOST])
            assert wanted["issuerRef"] == {"name": "internal"}
            await_served(authority)
            assert_followed(agent, servers)

            await_served(issue())
            assert_followed(agent, servers)
            late = pods.start(agent.namespace, pods.pod("late", app="agent"))
            assert has_sidecar(late.get())
            agent.namespace.kubectl("delete", "pod/late")
        finally:
            product.install()
        await_served(replicas.secret()["issuer.crt"])
        assert_followed(agent, servers)
