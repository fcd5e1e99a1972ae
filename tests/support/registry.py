"""A stand-in for a schema registry: the few routes of Confluent's published API that clients use."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient

from tests.support.serializers import FORMATS

PASSWORD = "registry-password-for-tests"
OPTIONS = {"basic.auth.user.info": f"sync:{PASSWORD}"}


class SchemaRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.settings = {"schema_registry_url": self.url, "schema_registry_options": OPTIONS}
        self.schemas, self.subjects, self.requests = [], {}, []
        self.failure = None  # A status with which to answer everything.

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def client(self):
        return SchemaRegistryClient({"url": self.url} | OPTIONS)

    def answer(self, path, query, body):
        match path:
            case ["schemas", "ids", number] if 0 < int(number) <= len(self.schemas):
                return 200, self._shown(self.schemas[int(number) - 1], query)
            case ["schemas", "ids", _]:
                return 404, {"error_code": 40403, "message": "Schema not found"}
            case ["subjects", subject, "versions"]:
                for known in (self.schemas, self.subjects.setdefault(subject, [])):
                    if body not in known:
                        known.append(body)
                return 200, {"id": self.schemas.index(body) + 1}
            case ["subjects", subject] if body in self.subjects.get(subject, ()):
                return 200, self._version(subject, self.subjects[subject].index(body) + 1, query)
            case ["subjects", subject, "versions", version] if subject in self.subjects:
                return 200, self._version(subject, int(version), query)
            case ["associations", *_]:
                return 200, []
        return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

    def _version(self, subject, version, query):
        schema = self.subjects[subject][version - 1]
        place = {"subject": subject, "version": version, "id": self.schemas.index(schema) + 1}
        return self._shown(schema, query) | place

    def _shown(self, schema, query):
        """The default type is left out, and Protobuf is source text unless its descriptor is asked for."""
        if schema.get("schemaType") == "PROTOBUF" and query.get("format") != ["serialized"]:
            return schema | {"schema": 'syntax = "proto3";'}
        return {name: value for name, value in schema.items() if value != "AVRO"}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        server.requests.append(url.path)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        sent = self.headers["Authorization"] or ""
        expected = base64.b64encode(OPTIONS["basic.auth.user.info"].encode()).decode()
        if status := server.failure or (sent != f"Basic {expected}" and 401):
            answer = {
                "error_code": status,
                "message": f"not with {PASSWORD}",
            }  # As a careless one might.
        else:
            path = [unquote(part) for part in url.path.strip("/").split("/")]
            status, answer = server.answer(path, parse_qs(url.query), body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def registry():
    with SchemaRegistry() as server:
        yield server


@pytest.fixture(params=FORMATS)
def write(request, registry):
    """From an envelope to its bytes, in each format."""
    return FORMATS[request.param](registry.client())
