"""An HTTP server that stands in for the operators' webhook."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.processes import serving

SECRET = "hook-secret-path"
HANG, DRIP = None, "drip"


class Webhook(ThreadingHTTPServer):
    """Gives the `answers` in turn, and then 204."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/{SECRET}"
        self.answers, self.tried, self.taken = [], [], []
        self.closing = threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.tried.append(body)
        answer = self.server.answers.pop(0) if self.server.answers else 204
        if answer is HANG:
            self.server.closing.wait()
            return
        if answer is DRIP:
            with suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
                while not self.server.closing.wait(0.2):
                    self.wfile.write(b"a")
            return
        if answer == 204:
            self.server.taken.append(body)
        self.send_response(answer)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def running_webhook():
    with serving(Webhook()) as server:
        try:
            yield server
        finally:
            server.closing.set()
