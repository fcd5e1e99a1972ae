"""The command in this process, and a stand-in for Talent's API on loopback."""

import io
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from admin.cli.main import main
from runtime.settings import Settings
from tests.support.faces import Ran


@pytest.fixture
def cli(capsys, monkeypatch):
    """Replace the usual `cli` with one that needs no database, and takes bytes as its input."""

    def run(*arguments, stdin=b""):
        capsys.readouterr()
        Settings.load.cache_clear()
        monkeypatch.setattr(sys, "argv", ["talent-sync", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as stop:
            main()
        return Ran(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def worker(sync):
    """Do the due work in the background, for a command that waits."""
    stop = threading.Event()

    def work():
        while not stop.wait(0.02):
            sync.work()

    thread = threading.Thread(target=work)
    thread.start()
    yield
    stop.set()
    thread.join()


class Talent(ThreadingHTTPServer):
    """Gives each endpoint's answers in turn, and the last one from then on.

    An answer is a page, raw bytes, a status with headers, or None for silence.
    """

    token = "sample-token-for-tests"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/api"
        self.answers = {"/api/tenants": [{"Items": []}], "/api/users": [{"Items": []}]}
        self.requests = []
        self.closing = threading.Event()

    def serve(self, **answers):
        self.answers |= {f"/api/{name}": each for name, each in answers.items()}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.requests.append((url.path, dict(parse_qsl(url.query)).get("cursor")))
        answers = self.server.answers.get(url.path, [(404, {})])
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        if self.headers["Authorization"] != f"Bearer {Talent.token}":
            answer = (401, {})
        if answer is None:
            self.server.closing.wait()
            return
        status, headers = answer if isinstance(answer, tuple) else (200, {})
        # An error's body quotes the token, as a careless server's might.
        body = answer if status == 200 else {"error": self.headers["Authorization"]}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def talent(monkeypatch):
    monkeypatch.setenv("TALENT_API_TOKEN", Talent.token)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Talent() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()
