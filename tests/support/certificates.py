"""A private CA and a loopback server certificate from it."""

from dataclasses import dataclass
from pathlib import Path

import trustme


@dataclass(frozen=True)
class Certificates:
    ca: Path
    chain: Path
    key: Path


def issue_certificates(folder: Path) -> Certificates:
    files = Certificates(folder / "ca.pem", folder / "chain.pem", folder / "key.pem")
    authority = trustme.CA()
    server = authority.issue_cert("localhost", "127.0.0.1")
    authority.cert_pem.write_to_path(files.ca)
    server.cert_chain_pems[0].write_to_path(files.chain)
    server.private_key_pem.write_to_path(files.key)
    return files
