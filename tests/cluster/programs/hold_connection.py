"""hold_connection.py HOST PORT: prints "open" after one request, and "closed" once it is cut."""

import http.client
import sys
from contextlib import suppress


def main(host: str, port: str) -> None:
    # Gives up before the sidecar would close the connection merely for being idle.
    connection = http.client.HTTPConnection(host, int(port), timeout=25)
    connection.request("GET", "/records/held")
    reply = connection.getresponse()
    reply.read()
    print("open" if reply.status == http.HTTPStatus.OK else reply.status)
    with suppress(ConnectionResetError):
        connection.sock.recv(1)
    print("closed")


if __name__ == "__main__":
    main(*sys.argv[1:])
