"""Talent's envelopes as Avro and as Protobuf, written by Confluent's own serializers."""

import json
import subprocess
import sys
from datetime import datetime
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass

from tests.support.records import camel_case, renamed

CONTEXT = SerializationContext("users", MessageField.VALUE)
STATUSES = [f"USER_STATUS_{name}" for name in ("UNSPECIFIED", "ACTIVE", "BLOCKED", "DELETED")]
UUID = {"type": "string", "logicalType": "uuid"}


def record(name, **fields):
    listed = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "namespace": "talent", "fields": listed}


FULL_NAME = record("FullName", FirstName="string", LastName="string", MiddleName=["null", "string"])
SNAPSHOT = record(
    "UserUpsertedEvent",
    Id=UUID,
    TenantId=UUID,
    FullName="talent.FullName",
    PhoneNumber=["null", "string"],
    Email=["null", "string"],
    Status={"type": "enum", "name": "UserStatus", "symbols": STATUSES},
    Version="long",
)
BLOCK = record("UserBlockedEvent", Id=UUID, Version="long")
ENVELOPE = record(
    "Envelope",
    EventId=UUID,
    EventType="string",
    OccurredAt={"type": "long", "logicalType": "timestamp-micros"},
    CorrelationId=["null", "string"],
    Payload=[SNAPSHOT, BLOCK],
)


def avro_serializer(client, schema, context=CONTEXT, **options):
    """Return a serializer for the schema. FullName is a schema of its own, to which it refers."""
    client.register_schema("name", Schema(json.dumps(FULL_NAME), "AVRO"))
    referring = Schema(json.dumps(schema), "AVRO", [SchemaReference("talent.FullName", "name", 1)])
    serializer = AvroSerializer(client, referring, conf=options)
    return lambda value: serializer(value, context)


def prefixed(payload):
    """Spell the payload's Status as the schemas' enum does."""
    if "Status" not in payload:
        return dict(payload)
    return payload | {"Status": f"USER_STATUS_{payload['Status'].upper()}"}


def avro(client, **options):
    serialize = avro_serializer(client, ENVELOPE, **options)

    def write(event):
        time = event["OccurredAt"]
        time = datetime.fromisoformat(time) if isinstance(time, str) else time
        return serialize(event | {"OccurredAt": time, "Payload": prefixed(event["Payload"])})

    return write


PROTO_FILES = {
    "talent/name.proto": """
        syntax = "proto3";
        package talent;
        message FullName { string first_name = 1; string last_name = 2; optional string middle_name = 3; }
    """,
    "talent/events.proto": f"""
        syntax = "proto3";
        package talent;
        import "talent/name.proto";
        import "google/protobuf/timestamp.proto";
        import "google/protobuf/wrappers.proto";
        // import "talent/retired.proto";
        enum UserStatus {{ {" ".join(f"{name} = {n};" for n, name in enumerate(STATUSES))} }}
        message UserUpsertedEvent {{
            string id = 1; string tenant_id = 2; FullName full_name = 3;
            google.protobuf.StringValue phone_number = 4; optional string email = 5;
            UserStatus status = 6; int64 version = 7;
        }}
        message Envelope {{
            message UserBlockedEvent {{ string id = 1; int64 version = 2; }}
            string event_id = 1; string event_type = 2; google.protobuf.Timestamp occurred_at = 3;
            string correlation_id = 4;
            oneof payload {{ UserUpsertedEvent user_upserted = 5; UserBlockedEvent user_blocked = 6; }}
        }}
    """,
}


@cache
def _pool():
    """Compile the files as a producer's build would."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "talent").mkdir()
        for file, text in PROTO_FILES.items():
            (folder / file).write_text(text)
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports", "-oout"]
        subprocess.run([*protoc, *PROTO_FILES], cwd=folder, check=True)
        compiled = FileDescriptorSet.FromString((folder / "out").read_bytes())
    pool = descriptor_pool.DescriptorPool()
    for file in compiled.file:
        pool.Add(file)
    return pool


def message(name, fields):
    kind = GetMessageClass(_pool().FindMessageTypeByName(f"talent.{name}"))
    return ParseDict(renamed(fields, camel_case), kind())


def protobuf_serializer(client, name, context=CONTEXT, **options):
    serializer = ProtobufSerializer(type(message(name, {})), client, options)
    return lambda value: serializer(value, context)


def envelope_message(event):
    fields = {key: value for key, value in event.items() if key != "Payload"}
    fields[event["EventType"].removesuffix("Event")] = prefixed(event["Payload"])
    return message("Envelope", fields)


def protobuf(client, **options):
    serialize = protobuf_serializer(client, "Envelope", **options)
    return lambda event: serialize(envelope_message(event))


FORMATS = {"avro": avro, "protobuf": protobuf}
