"""A stand-in for a shop's API. It agrees to everything."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer


class Shop(BaseHTTPRequestHandler):
    def agree(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.dumps({"detail": "done"}).encode() + b"\n"
        self.send_response_only(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = agree


HTTPServer(("127.0.0.1", 8765), Shop).serve_forever()
