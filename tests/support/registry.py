"""Stand-ins for three schema registries: the routes that clients use, with each server's own ways.

The ways were read from each server's source, which the docstrings name.
"""

import base64
import json
import re
import threading
import uuid
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tests.support.serializers import FORMATS, PROTO_FILES

PASSWORD = "registry-password-for-tests"
OPTIONS = {"basic.auth.user.info": f"sync:{PASSWORD}"}


class Refusal(Exception):
    """Has the registry's error code, which begins with the HTTP status."""


class SchemaRegistry(ThreadingHTTPServer):
    """Has what the three servers share. Serializers register Protobuf as a descriptor in base64."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.settings = {"schema_registry_url": self.url, "schema_registry_options": OPTIONS}
        self.schemas, self.subjects, self.requests = defaultdict(list), {}, []
        self.context = ""  # Such as ":.talent:", while a producer whose URL names it registers.
        self.failure = None  # A status with which to answer everything.
        self.refused = {}  # A status for each schema id that is not served.
        self.sources = dict(PROTO_FILES)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def client(self):
        return SchemaRegistryClient({"url": self.url} | OPTIONS)

    def answer(self, path, query, body):
        if path[0] == "subjects":
            path[1] = self.context + path[1]
        match path:
            case ["schemas", "ids", number]:
                _, schema = self._by_id(int(number), query)
                return self.shown(schema, query.get("format"), by_id=True)
            case ["schemas", "ids", number, "versions"]:
                context, schema = self._by_id(int(number), query)
                return [
                    {"subject": subject, "version": versions.index(schema) + 1}
                    for subject, versions in self.subjects.items()
                    if schema in versions and _context_of(subject) == context
                ]
            case ["subjects", subject, "versions"] if body:
                for known in (self.schemas[self.context], self.subjects.setdefault(subject, [])):
                    if body not in known:
                        known.append(body)
                return self._version(subject, self.subjects[subject].index(body) + 1, query)
            case ["subjects", subject] if body in self.subjects.get(subject, ()):
                return self._version(subject, self.subjects[subject].index(body) + 1, query)
            case ["subjects", subject, *_] if subject not in self.subjects:
                raise Refusal(40401)
            case ["subjects", subject, "versions"]:
                return list(range(1, len(self.subjects[subject]) + 1))
            case ["subjects", subject, "versions", version]:
                latest = len(self.subjects[subject])
                number = latest if version == "latest" else int(version)
                return self._version(subject, number, query)
            case ["associations", *_]:
                return []
        raise Refusal(404)

    def context_with(self, number, subject):
        return ""

    def shown(self, schema, format, by_id):
        """Leave out the default type, and give Protobuf as `.proto` text."""
        if schema.get("schemaType") == "PROTOBUF":
            return schema | {"schema": self.sources[_descriptor(schema).name]}
        return {name: value for name, value in schema.items() if value != "AVRO"}

    def _by_id(self, number, query):
        context = self.context_with(number, query.get("subject"))
        if number in self.refused:
            raise Refusal(self.refused[number])
        if not 0 < number <= len(self.schemas[context]):
            raise Refusal(40403)
        return context, self.schemas[context][number - 1]

    def _version(self, subject, version, query):
        schema = self.subjects[subject][version - 1]
        number = self.schemas[_context_of(subject)].index(schema) + 1
        place = {"subject": subject, "version": version, "id": number}
        return self.shown(schema, query.get("format"), by_id=False) | place


class Confluent(SchemaRegistry):
    """Follows `SchemasResource` and `getSchemaKeyUsingContexts` in confluentinc/schema-registry."""

    def answer(self, path, query, body):
        if path[:2] != ["schemas", "guids"]:
            return super().answer(path, query, body)
        for schema in (each for known in self.schemas.values() for each in known):
            if _guid(schema) == path[2]:
                return self.shown(schema, query.get("format"), by_id=True)
        raise Refusal(40403)

    def context_with(self, number, subject):
        """Search the other contexts only if a subject is given, and only under that subject."""
        for context, known in sorted(self.schemas.items()) if subject else ():
            versions = self.subjects.get(context + subject, ())
            if 0 < number <= len(known) and known[number - 1] in versions:
                return context
        return ""

    def shown(self, schema, format, by_id):
        shown = schema if format == "serialized" else super().shown(schema, format, by_id)
        return shown | {"guid": _guid(schema)}


class Karapace(SchemaRegistry):
    """Follows `schemas_get` in `api/controller.py`, and `protobuf/serialization.py`, of Karapace."""

    def shown(self, schema, format, by_id):
        if not (format and by_id and schema.get("schemaType") == "PROTOBUF"):
            return super().shown(schema, format, by_id)
        if schema.get("references"):
            raise Refusal(500)  # It parses the text again, without the files that it imports.
        file = _descriptor(schema)
        for message in file.message_type:
            for field in message.field:
                if field.proto3_optional:
                    field.ClearField("oneof_index")
        return schema | {"schema": base64.b64encode(file.SerializeToString()).decode()}


class Apicurio(SchemaRegistry):
    """Follows `SchemasResourceImpl` and `SchemaFormatService` in Apicurio's `ccompat/rest/v7`."""

    def shown(self, schema, format, by_id):
        """Give a schema as it was registered, with its type and its references."""
        schema = {"schemaType": "AVRO", "references": []} | schema
        if format == "serialized" and schema["schemaType"] == "AVRO":
            raise Refusal(400)
        return schema


def _context_of(subject):
    return re.match(r"(:\.[^:]*:)?", subject)[0]


def _descriptor(schema):
    return FileDescriptorProto.FromString(base64.b64decode(schema["schema"]))


def _guid(schema):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(schema)))


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        server.requests.append(url.path)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        sent = self.headers["Authorization"] or ""
        expected = base64.b64encode(OPTIONS["basic.auth.user.info"].encode()).decode()
        path = [unquote(part) for part in url.path.strip("/").split("/")]
        try:
            if failure := server.failure or (sent != f"Basic {expected}" and 401):
                raise Refusal(failure)
            status, answer = 200, server.answer(path, dict(parse_qsl(url.query)), body)
        except Refusal as refusal:
            [code] = refusal.args
            # A careless server might quote the password.
            status, answer = int(str(code)[:3]), {"error_code": code, "message": f"not {PASSWORD}"}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def registry(request):
    """Run a Confluent, unless the test is parametrized with another kind."""
    with getattr(request, "param", Confluent)() as server:
        yield server


@pytest.fixture(params=FORMATS)
def write(request, registry):
    """Return a function that turns an envelope into bytes, once for each format."""
    return FORMATS[request.param](registry.client())
