"""A small backend for the gate: `python examples/backend.py [HOST:PORT]`."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Hello(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.dumps({"path": self.path, "client": self.headers["X-Forwarded-For"]}) + "\n"
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_GET

    def log_message(self, format, *args):
        pass


host, port = (sys.argv[1] if sys.argv[1:] else "127.0.0.1:8000").rsplit(":", 1)
ThreadingHTTPServer((host, int(port)), Hello).serve_forever()
