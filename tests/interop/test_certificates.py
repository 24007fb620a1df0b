"""Trust on both sides: the agent's in the sidecar, and the sidecar's in the server."""

import subprocess

import pytest

from interop.agent import judged, run_agent
from support.certificates import issue_certificates
from support.processes import wait_until
from support.sidecar import running_sidecar

CURL_FAILED_VERIFICATION = 60


def status_of(sidecar, url):
    return run_agent(sidecar, "curl", "--silent", "--output", "/dev/null", "--write-out", "%{http_code}", url)


def test_client_that_refuses_the_ca_gets_its_own_reason(sidecar, origin, tmp_path):
    other_roots = issue_certificates(tmp_path).ca
    command = ["curl", "--silent", "--cacert", other_roots, origin.url("https") + "/items/distrustful"]
    done = subprocess.run(command, env=sidecar.agent_environment(), timeout=60)

    assert done.returncode == CURL_FAILED_VERIFICATION
    wait_until(lambda: list(sidecar.decisions()), "the refusal's record")
    assert [record["reason"] for record in sidecar.decisions()] == ["certificate_refused"]
    assert "/items/distrustful" not in origin.paths_requested()


@pytest.mark.parametrize("trusted", ["public-roots", "another-ca"])
def test_server_with_an_untrusted_certificate_is_sent_nothing(origin, tmp_path, trusted):
    server = origin.declaration("https")
    if trusted == "another-ca":
        server["tls"] = {"ca": issue_certificates(tmp_path).ca.read_text()}
    with running_sidecar(tmp_path / "sidecar", {"servers": [server]}, "staging") as sidecar:
        assert status_of(sidecar, origin.url("https") + "/items/untrusted") == "502"
    assert "/items/untrusted" not in origin.paths_requested()


def test_server_named_by_its_address(origin, certificates, tmp_path):
    """Clients send no server name for an address, and want the address in the certificate."""
    url = f"https://127.0.0.1:{origin.https_port}"
    server = origin.declaration("https") | {"url": url, "tls": {"ca": certificates.ca.read_text()}}
    with running_sidecar(tmp_path / "sidecar", {"servers": [server]}, "staging") as sidecar:
        assert status_of(sidecar, f"{url}/items/7") == "200"
        assert judged(sidecar) == [("get_item", "allow")]
