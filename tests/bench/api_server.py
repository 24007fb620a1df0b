"""A client for the test cluster's API server, since kubectl is too slow for thousands of calls."""

import base64
import json
import ssl
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp

from cluster.harness import node
from cluster.harness.kubectl import Manifest


@dataclass(frozen=True)
class ApiServer:
    session: aiohttp.ClientSession

    async def text(self, method: str, path: str, body: Manifest | None = None) -> str:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Content-Type": kind, "Accept-Encoding": "identity"}
        data = json.dumps(body) if body else None
        async with self.session.request(method, path, data=data, headers=headers) as reply:
            text = await reply.text()
        if not reply.ok:
            raise RuntimeError(f"{method} {path}: {reply.status} {text}")
        return text

    async def call(self, method: str, path: str, body: Manifest | None = None) -> Manifest:
        answer: Manifest = json.loads(await self.text(method, path, body))
        return answer


@asynccontextmanager
async def connected() -> AsyncIterator[ApiServer]:
    config = json.loads(node.run("kubectl", "config", "view", "--raw", "--minify", "--output=json"))
    cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
    tls = ssl.create_default_context(cadata=base64.b64decode(cluster["certificate-authority-data"]).decode())
    with tempfile.NamedTemporaryFile() as identity:
        identity.writelines(base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key"))
        identity.flush()
        tls.load_cert_chain(identity.name)
    connector = aiohttp.TCPConnector(ssl=tls, limit=8)
    patience = aiohttp.ClientTimeout(sock_read=300)
    async with aiohttp.ClientSession(cluster["server"], connector=connector, timeout=patience) as session:
        yield ApiServer(session)
