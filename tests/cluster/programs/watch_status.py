"""watch_status.py METHOD URL: prints the reply's status, then the next different one and when."""

import http.client
import sys
import time
from contextlib import closing
from urllib.parse import urlsplit


def main(method: str, url: str) -> None:
    parts = urlsplit(url)
    # One connection throughout: a change must reach connections that are already open.
    with closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:

        def status() -> int:
            connection.request(method, parts.path)
            reply = connection.getresponse()
            reply.read()
            return reply.status

        first = status()
        print(first)
        for _ in range(3000):
            if (latest := status()) != first:
                print(latest, time.time())
                return
            time.sleep(0.02)
    sys.exit(f"the status stayed {first}")


if __name__ == "__main__":
    main(*sys.argv[1:])
