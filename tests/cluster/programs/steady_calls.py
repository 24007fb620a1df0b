"""steady_calls.py URL LOG: reads and deletes by turns, each a record of its own, until LOG.stop exists."""

import json
import sys
import time
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from urllib.parse import urlsplit

MOST_CALLS = 6000


def main(url: str, log: str) -> None:
    parts = urlsplit(url)
    connection = HTTPConnection(parts.netloc, timeout=60)
    calls = []
    for number in range(MOST_CALLS):
        if Path(f"{log}.stop").exists():
            break
        method, path = ("GET", "DELETE")[number % 2], f"{parts.path}-{number}"
        try:
            connection.request(method, path)
            reply = connection.getresponse()
            reply.read()
            answer = [reply.status, reply.getheader("Callward-Decision")]
        except (OSError, HTTPException):
            connection.close()
            answer = None
        calls.append({"method": method, "path": path, "answer": answer})
        time.sleep(0.1)
    Path(f"{log}.partial").write_text(json.dumps(calls))
    Path(f"{log}.partial").rename(log)


if __name__ == "__main__":
    main(*sys.argv[1:])
