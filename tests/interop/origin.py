"""The REST, WebSocket and git server that the HTTP clients call (http_peers/origin_app.py)."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.certificates import Certificates
from support.processes import Command, free_port, is_listening, serving

TOOLS = [
    {"name": "describe", "method": "POST", "path": "/describe"},
    {"name": "get_item", "method": "GET", "path": "/items/{id}"},
    {"name": "grant_role", "method": "POST", "path": "/roles", "action": "grant"},
    {"name": "compressed", "method": "GET", "path": "/compressed"},
    {"name": "download", "method": "GET", "path": "/download/{megabytes}"},
    {"name": "chat", "method": "GET", "path": "/sockets/chat", "upgrade": True},
    {"name": "shell", "method": "GET", "path": "/sockets/shell"},
    {"name": "git_refs", "method": "GET", "path": "/git/{repository}/info/refs"},
    {"name": "git_fetch", "method": "POST", "path": "/git/{repository}/git-upload-pack", "action": "read"},
]


@dataclass(frozen=True)
class Origin:
    folder: Path
    http_port: int
    https_port: int

    def url(self, scheme: str) -> str:
        if scheme == "https":
            return f"https://localhost:{self.https_port}"
        return f"http://127.0.0.1:{self.http_port}"

    def declaration(self, scheme: str) -> dict[str, object]:
        """This server as an entry of a policy's `servers`."""
        url = self.url(scheme)
        return {"name": scheme, "protocol": "http", "url": url, "dataClass": "public", "tools": TOOLS}

    def paths_requested(self) -> list[str]:
        return (self.folder / "requests.log").read_text().splitlines()


@contextmanager
def running_origin(folder: Path, certificates: Certificates) -> Iterator[Origin]:
    origin = Origin(folder, free_port(), free_port())
    (folder / "requests.log").touch()
    command: Command = [
        *(sys.executable, "-m", "hypercorn", "--workers", "0"),
        *("--insecure-bind", f"127.0.0.1:{origin.http_port}"),
        *("--bind", f"127.0.0.1:{origin.https_port}"),
        *("--certfile", certificates.chain, "--keyfile", certificates.key),
        f"{Path(__file__).parent}/http_peers/origin_app.py:app",
    ]
    with serving(
        command,
        folder / "origin.log",
        lambda: is_listening(origin.http_port) and is_listening(origin.https_port),
        {"ORIGIN_FOLDER": str(folder)},
    ):
        yield origin
