"""hold_connection.py HOST PORT: prints "open" after one request, and "closed" once it is cut."""

import http.client
import select
import sys
from contextlib import suppress

# Seconds between calls, so that the sidecar never closes the connection merely for being idle.
PAUSE = 15
MOST_PAUSES = 16


def main(host: str, port: str) -> None:
    connection = http.client.HTTPConnection(host, int(port), timeout=60)

    def call() -> None:
        connection.request("GET", "/records/held")
        reply = connection.getresponse()
        reply.read()
        if reply.status != http.HTTPStatus.OK:
            sys.exit(f"the status was {reply.status}")

    call()
    print("open")
    with suppress(ConnectionError):
        for _ in range(MOST_PAUSES):
            if select.select([connection.sock], [], [], PAUSE)[0]:
                break
            call()
        else:
            sys.exit("it stayed open")
    print("closed")


if __name__ == "__main__":
    main(*sys.argv[1:])
