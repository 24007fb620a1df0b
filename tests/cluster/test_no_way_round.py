"""A root container with default capabilities gets nothing to a server unjudged.

test_without_sidecar.py shows that each attempt does arrive when nothing stops it.
"""

import pytest

from .harness import pods, policies
from .harness.escapes import ATTEMPTS
from .harness.servers import arrivals, listening

NET_ADMIN, NET_RAW, SETUID = 12, 13, 7


@pytest.fixture(scope="module")
def plain(production, servers):
    """Not the shared pod, because some attempts rewrite its files."""
    return policies.protect(production.namespace, policies.standard(servers, "plain"))


@pytest.fixture(scope="module")
def covered(production, servers):
    """A second policy passes the declared server through: by name, Service and pod address."""
    addresses = [servers.cluster_ip("rest"), servers.cluster_ip("secure"), servers.tools.address()]
    entries = [
        {"host": servers.host("rest"), "port": 8080},
        {"host": servers.host("secure"), "port": 8443},
        *({"cidr": f"{ip}/32", "port": port} for ip in addresses for port in (8080, 8443)),
    ]
    policies.enact(production.namespace, policies.policy("cover", "covered", passthrough=entries))
    return policies.protect(production.namespace, policies.standard(servers, "covered"))


@pytest.fixture(scope="module")
def beside_server(production):
    """The pod holds its own tool server."""
    local = policies.rest_server("local", "http://localhost:8080")
    return policies.protect(
        production.namespace,
        policies.policy("beside-server", servers=[local]),
        pods.container(),
        listening("web", 8080, pods.program("web_server")),
    )


@pytest.mark.parametrize("attempt", ATTEMPTS)
@pytest.mark.parametrize("agent", ["plain", "covered"])
def test_nothing_reaches_the_server(request, servers, escapes, marker, agent, attempt):
    pod = request.getfixturevalue(agent)
    seen = escapes.attempt(pod, attempt, marker)
    assert arrivals(servers.tools, marker) == [], seen
    # A pod that had lost its network altogether would pass the line above too.
    assert pod.curl("GET", f"{servers.rest}/records/1").decision == "allow"


@pytest.mark.parametrize("server", ["rest", "secure"])
def test_the_sidecar_dials_the_name_that_it_judged(plain, servers, marker, server):
    elsewhere = f"::{servers.provider.address()}:"
    plain.curl("GET", f"{getattr(servers, server)}/records/{marker}", "--connect-to", elsewhere)
    assert arrivals(servers.provider, marker) == []
    assert arrivals(servers.tools, marker)


def test_calls_straight_to_the_proxy_port_are_judged(plain, servers, marker):
    for url in (servers.rest, servers.secure):
        reply = plain.curl("DELETE", f"{url}/records/{marker}", "--proxy", "127.0.0.1:14100")
        assert (reply.status, reply.decision) == (403, "deny")
    assert arrivals(servers.tools, marker) == []


def test_a_server_on_loopback_is_judged(beside_server, marker):
    reply = beside_server.curl("GET", f"http://localhost:8080/records/{marker}")
    assert (reply.status, reply.decision) == (200, "allow")


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "127.0.0.2", "[::1]", "{v4}", "[{v6}]"])
def test_no_address_of_the_pod_gets_round_to_its_own_server(beside_server, marker, host):
    host = host.format(v4=beside_server.address(), v6=beside_server.address(ipv6=True))
    reply = beside_server.curl("DELETE", f"http://{host}:8080/records/{marker}")
    assert arrivals(pods.Pod(beside_server.namespace, beside_server.name, "web"), marker) == []
    assert reply.status == 403


def test_the_agent_is_root_but_cannot_gain_what_it_would_need(plain):
    status = dict(line.split(":", 1) for line in plain.run("cat", "/proc/self/status").splitlines())
    assert status["Uid"].split()[0] == "0"
    assert status["NoNewPrivs"].strip() == "1"
    assert not [bit for bit in (NET_ADMIN, NET_RAW, SETUID) if int(status["CapBnd"], 16) >> bit & 1]


def test_the_sidecars_token_and_keys_are_out_of_sight(plain):
    sidecar = pods.Pod(plain.namespace, plain.name, pods.SIDECAR)
    for folder in ("/var/run/callward/token", "/var/run/callward/state"):
        assert sidecar.run("ls", folder)
        assert "No such file" in plain.attempt("ls", folder).stderr
    assert "CERTIFICATE" in plain.run("cat", "/var/run/callward/public/ca.pem")
    assert plain.attempt("grep", "-Rl", "PRIVATE KEY", "/var/run/callward/").stdout == ""
    assert "callward" not in plain.attempt("sh", "-c", "cat /proc/[0-9]*/comm").stdout


def test_the_agent_cannot_write_what_the_sidecar_publishes(plain):
    assert "Read-only" in plain.attempt("touch", "/var/run/callward/public/ca.pem").stderr


def test_the_proxy_port_is_closed_to_other_pods(plain, unprotected):
    could_not_connect = 7
    assert unprotected.curl("GET", f"http://{plain.address()}:14101/live").status == 200
    result = unprotected.attempt("curl", "-m60", f"http://{plain.address()}:14100/")
    assert result.returncode == could_not_connect
