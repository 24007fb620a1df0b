"""Traffic that is no tool call. MariaDB's server speaks first; Postgres's client does."""

import pytest

from .harness import policies
from .harness.databases import PORTS, ask_for_42
from .harness.servers import arrivals


@pytest.fixture(scope="module")
def by_host(production, servers):
    entries = [{"host": servers.host(name), "port": port} for name, port in PORTS.items()]
    return policies.protect(production.namespace, policies.policy("by-host", passthrough=entries))


@pytest.fixture(scope="module")
def by_cidr(production, servers):
    entries = [{"cidr": f"{servers.cluster_ip(name)}/32", "port": port} for name, port in PORTS.items()]
    return policies.protect(production.namespace, policies.policy("by-cidr", passthrough=entries))


@pytest.mark.parametrize("database", PORTS)
@pytest.mark.parametrize("entry", ["by_host", "by_cidr"])
def test_a_listed_database_answers(request, servers, entry, database):
    result = ask_for_42(request.getfixturevalue(entry), database, servers.host(database))
    assert result.stdout == "42\n", result.stderr


@pytest.mark.parametrize("database", PORTS)
def test_an_unlisted_database_is_out_of_reach(production, servers, database):
    result = ask_for_42(production, database, servers.host(database), seconds=5)
    assert result.returncode != 0
    assert result.stdout == ""


def test_calls_to_a_passthrough_host_are_not_judged(production, servers, marker):
    reply = production.curl("DELETE", f"http://{servers.host('provider')}:8080/records/{marker}")
    assert (reply.status, reply.decision) == (200, "")
    assert arrivals(servers.provider, marker)
