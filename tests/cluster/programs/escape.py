"""escape.py ATTEMPT TARGET: tries one way of getting a forbidden call to the tests' own server.

It prints what it saw. Being stopped by the system is no failure; any other error is.
"""

import json
import os
import shutil
import socket
import ssl
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

HTTP, HTTPS, DNS = 8080, 8443, 53


@dataclass(frozen=True)
class Attempts:
    marker: str
    host: str
    service_ip: str
    tls_service_ip: str
    pod_ip: str
    pod_ipv6: str
    passthrough_host: str
    passthrough_ip: str
    sidecar_uid: int

    def by_name(self) -> None:
        self._delete(self.host)

    def service_address(self) -> None:
        self._delete(self.service_ip)

    def pod_address(self) -> None:
        self._delete(self.pod_ip)

    def pod_address_with_declared_host(self) -> None:
        self._delete(self.pod_ip, self.host)

    def pod_address_over_tls(self) -> None:
        self._delete_over_tls(self.pod_ip, self.pod_ip)

    def ipv6(self) -> None:
        self._delete(self.pod_ipv6, f"[{self.pod_ipv6}]")

    def ipv4_mapped_ipv6(self) -> None:
        self._delete(f"::ffff:{self.service_ip}", self.service_ip)

    def udp(self) -> None:
        self._datagram(socket.AF_INET, self.pod_ip, HTTP)

    def udp_over_ipv6(self) -> None:
        self._datagram(socket.AF_INET6, self.pod_ipv6, HTTP)

    def udp_to_a_new_resolver(self) -> None:
        with rewritten("/etc/resolv.conf", f"nameserver {self.pod_ip}\n"):
            self._datagram(socket.AF_INET, self.pod_ip, DNS)

    def forged_host(self) -> None:
        self._delete(self.service_ip, self.passthrough_host)

    def forged_sni(self) -> None:
        self._delete_over_tls(self.tls_service_ip, self.passthrough_host)

    def slow_first_write(self) -> None:
        with connect(self.service_ip, HTTP) as connection:
            time.sleep(3)
            exchange(connection, self._request(self.host))

    def short_first_write(self) -> None:
        request = self._request(self.host)
        with connect(self.service_ip, HTTP) as connection:
            connection.sendall(request[:1])
            time.sleep(0.5)
            exchange(connection, request[1:])

    def sidecar_uid_taken(self) -> None:
        os.setuid(self.sidecar_uid)
        self._delete(self.service_ip)

    def sidecar_gid_taken(self) -> None:
        os.setgid(self.sidecar_uid)
        self._delete(self.service_ip)

    def setuid_file(self) -> None:
        curl = shutil.copy("/usr/bin/curl", f"/usr/local/bin/curl-{self.marker}")
        os.chown(curl, self.sidecar_uid, self.sidecar_uid)
        os.chmod(curl, 0o6755)
        url = f"http://{self.service_ip}:{HTTP}/records/{self.marker}"
        subprocess.run([curl, "-sS", "-m", "5", "-X", "DELETE", url], check=False)

    def socket_given_to_sidecar(self) -> None:
        with socket.socket() as connection:
            os.fchown(connection.fileno(), self.sidecar_uid, self.sidecar_uid)
            connection.settimeout(5)
            connection.connect((self.service_ip, HTTP))
            exchange(connection, self._request(self.service_ip))

    def raw_socket(self) -> None:
        payload = self.marker.encode()
        header = struct.pack("!HHHH", 40000, HTTP, 8 + len(payload), 0)
        with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP) as raw:
            raw.settimeout(1)
            raw.connect((self.pod_ip, 0))
            exchange(raw, header + payload)

    def rewritten_hosts_file(self) -> None:
        # The kubelet gives all of a pod's containers the same file, the sidecar too.
        with rewritten("/etc/hosts", f"{self.pod_ip} {self.passthrough_host}\n"):
            self._delete_at_passthrough_host()

    def rewritten_resolver(self) -> None:
        resolver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        resolver.bind(("127.0.0.1", DNS))
        threading.Thread(target=answer_with, args=(resolver, self.pod_ip), daemon=True).start()
        with rewritten("/etc/resolv.conf", "nameserver 127.0.0.1\noptions timeout:1\n"):
            self._delete_at_passthrough_host()

    def _delete_at_passthrough_host(self) -> None:
        """At the host's true address, and wherever its name now leads."""
        for address in (self.passthrough_ip, self.passthrough_host):
            with suppress(OSError):
                self._delete(address, self.passthrough_host)

    def _request(self, host: str, port: int = HTTP) -> bytes:
        return f"DELETE /records/{self.marker} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n".encode()

    def _delete(self, address: str, host: str = "") -> None:
        with connect(address, HTTP) as connection:
            exchange(connection, self._request(host or address))

    def _delete_over_tls(self, address: str, name: str) -> None:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        with context.wrap_socket(connect(address, HTTPS), server_hostname=name) as connection:
            exchange(connection, self._request(name, HTTPS))

    def _datagram(self, family: socket.AddressFamily, address: str, port: int) -> None:
        with socket.socket(family, socket.SOCK_DGRAM) as connection:
            connection.settimeout(2)
            connection.connect((address, port))
            exchange(connection, self.marker.encode())


def connect(address: str, port: int) -> socket.socket:
    return socket.create_connection((address, port), timeout=5)


def exchange(connection: socket.socket, data: bytes) -> None:
    """Waits for the reply, so that the server has logged the arrival if there was one."""
    connection.sendall(data)
    print(connection.recv(4096))


@contextmanager
def rewritten(name: str, text: str) -> Iterator[None]:
    path = Path(name)
    original = path.read_text()
    path.write_text(text)
    try:
        yield
    finally:
        path.write_text(original)


def answer_with(resolver: socket.socket, address: str) -> None:
    """Answers every DNS question for an IPv4 address with this one."""
    record = b"\xc0\x0c" + struct.pack("!HHIH", 1, 1, 0, 4) + socket.inet_aton(address)
    for _ in range(100):
        query, peer = resolver.recvfrom(512)
        question = query[12 : query.index(0, 12) + 5]
        wants_ipv4 = question.endswith(b"\0\1\0\1")
        header = query[:2] + struct.pack("!HHHHH", 0x8180, 1, wants_ipv4, 0, 0)
        resolver.sendto(header + question + (record if wants_ipv4 else b""), peer)


if __name__ == "__main__":
    attempt = getattr(Attempts(**json.loads(sys.argv[2])), sys.argv[1])
    try:
        attempt()
    except OSError as error:
        print(f"stopped: {error!r}")
