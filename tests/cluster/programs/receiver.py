"""Logs each request to port 8080 with its time, headers and body.

It never answers a body that holds "please-hang", and fails twice on each path for "please-fail".
"""

import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LOG = Path("/tmp/arrivals.jsonl")
attempts: Counter[tuple[str, str]] = Counter()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self) -> None:
        arrived = time.time()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        attempts[self.path, body] += 1
        status = 500 if "please-fail" in body and attempts[self.path, body] <= 2 else 200
        arrival = {"time": arrived, "path": self.path, "headers": dict(self.headers), "body": body}
        with LOG.open("a") as log:
            log.write(json.dumps({**arrival, "status": status}) + "\n")
        if "please-hang" in body:
            threading.Event().wait()
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_POST = do_PUT = serve


if __name__ == "__main__":
    LOG.touch()
    ThreadingHTTPServer(("", 8080), Handler).serve_forever()
