"""fetch.py LIBRARY METHOD URL: one request, with the library's default settings."""

import asyncio
import json
import sys
from collections.abc import Mapping

import aiohttp
import httpx
import requests


def show(status: int, headers: Mapping[str, str], body: str) -> None:
    decision = headers.get("Callward-Decision", "")
    print(json.dumps({"status": status, "decision": decision, "body": body}))


async def with_aiohttp(method: str, url: str) -> None:
    async with aiohttp.ClientSession() as session, session.request(method, url) as reply:
        show(reply.status, reply.headers, await reply.text())


def main(library: str, method: str, url: str) -> None:
    if library == "aiohttp":
        asyncio.run(with_aiohttp(method, url))
    elif library == "httpx":
        reply = httpx.request(method, url, timeout=60)
        show(reply.status_code, reply.headers, reply.text)
    elif library == "requests":
        response = requests.request(method, url, timeout=60)
        show(response.status_code, response.headers, response.text)
    else:
        sys.exit(f"unknown library {library}")


if __name__ == "__main__":
    main(*sys.argv[1:])
