"""Usage: python_client.py LIBRARY URL... POSTs one JSON body to each URL and prints the replies.

Proxy and roots come from the environment alone, as they do for an unmodified agent.
"""

import asyncio
import json
import sys
from collections.abc import Callable

BODY = {"title": "naïve ☃"}
type Reply = tuple[int, str | None, object]


def with_requests(urls: list[str]) -> list[Reply]:
    import requests

    with requests.Session() as session:
        replies = [session.post(url, json=BODY, timeout=30) for url in urls]
    return [(reply.status_code, reply.headers.get("Callward-Decision"), reply.json()) for reply in replies]


def with_httpx(urls: list[str], http2: bool = False) -> list[Reply]:
    import httpx

    with httpx.Client(http2=http2, timeout=30) as client:
        replies = [client.post(url, json=BODY) for url in urls]
    return [(reply.status_code, reply.headers.get("Callward-Decision"), reply.json()) for reply in replies]


async def with_aiohttp(urls: list[str]) -> list[Reply]:
    import aiohttp

    replies: list[Reply] = []
    async with aiohttp.ClientSession(trust_env=True) as session:
        for url in urls:
            async with session.post(url, json=BODY) as reply:
                replies.append((reply.status, reply.headers.get("Callward-Decision"), await reply.json()))
    return replies


LIBRARIES: dict[str, Callable[[list[str]], list[Reply]]] = {
    "requests": with_requests,
    "httpx": with_httpx,
    "httpx-http2": lambda urls: with_httpx(urls, http2=True),
    "aiohttp": lambda urls: asyncio.run(with_aiohttp(urls)),
}

if __name__ == "__main__":
    print(json.dumps(LIBRARIES[sys.argv[1]](sys.argv[2:])))
