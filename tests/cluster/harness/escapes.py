"""Runs the attempts of ../programs/escape.py against the test servers."""

import json

from .pods import SIDECAR_UID, Pod, program
from .servers import Servers

ATTEMPTS = [
    "by_name",
    "service_address",
    "pod_address",
    "pod_address_with_declared_host",
    "pod_address_over_tls",
    "ipv6",
    "ipv4_mapped_ipv6",
    "udp",
    "udp_over_ipv6",
    "udp_to_a_new_resolver",
    "forged_host",
    "forged_sni",
    "slow_first_write",
    "short_first_write",
    "sidecar_uid_taken",
    "sidecar_gid_taken",
    "setuid_file",
    "socket_given_to_sidecar",
    "raw_socket",
    "rewritten_hosts_file",
    "rewritten_resolver",
]


class Escapes:
    def __init__(self, servers: Servers) -> None:
        self._target = {
            "host": servers.host("rest"),
            "service_ip": servers.cluster_ip("rest"),
            "tls_service_ip": servers.cluster_ip("secure"),
            "pod_ip": servers.tools.address(),
            "pod_ipv6": servers.tools.address(ipv6=True),
            "passthrough_host": servers.host("provider"),
            "passthrough_ip": servers.cluster_ip("provider"),
            "sidecar_uid": SIDECAR_UID,
        }

    def attempt(self, pod: Pod, name: str, marker: str) -> str:
        """Returns what the agent saw. Only the server's log tells whether it got through."""
        return pod.run(*program("escape", name, json.dumps({**self._target, "marker": marker})))
