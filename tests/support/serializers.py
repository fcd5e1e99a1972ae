"""Talent's envelopes as Avro and as Protobuf, written by Confluent's own serializers."""

import json
from datetime import datetime

from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, timestamp_pb2, wrappers_pb2
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass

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


def avro_serializer(client, schema):
    """The name is a schema of its own, which the others refer to."""
    client.register_schema("name", Schema(json.dumps(FULL_NAME), "AVRO"))
    referring = Schema(json.dumps(schema), "AVRO", [SchemaReference("talent.FullName", "name", 1)])
    serializer = AvroSerializer(client, referring)
    return lambda value: serializer(value, CONTEXT)


def prefixed(payload):
    return payload | (
        {"Status": f"USER_STATUS_{payload['Status'].upper()}"} if "Status" in payload else {}
    )


def avro(client):
    serialize = avro_serializer(client, ENVELOPE)

    def write(event):
        time = event["OccurredAt"]
        time = datetime.fromisoformat(time) if isinstance(time, str) else time
        return serialize(event | {"OccurredAt": time, "Payload": prefixed(event["Payload"])})

    return write


def _add_message(place, name, oneof=(), **fields):
    message = place.add(name=name)
    if oneof:
        message.oneof_decl.add(name="payload")
    for number, (key, kind) in enumerate(fields.items(), 1):
        kinds = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
        field = message.field.add(name=key, number=number, label=Field.LABEL_OPTIONAL, **kinds)
        if key in oneof:
            field.oneof_index = 0
    return message


def _pool():
    text, number = Field.TYPE_STRING, Field.TYPE_INT64
    known = [each.DESCRIPTOR for each in (timestamp_pb2, wrappers_pb2)]
    names = FileDescriptorProto(name="talent/name.proto", package="talent", syntax="proto3")
    _add_message(names.message_type, "FullName", first_name=text, last_name=text, middle_name=text)
    events = FileDescriptorProto(name="talent/events.proto", package="talent", syntax="proto3")
    events.dependency.extend([names.name, *(each.name for each in known)])
    events.enum_type.add(
        name="UserStatus", value=[{"name": name, "number": n} for n, name in enumerate(STATUSES)]
    )
    _add_message(
        events.message_type,
        "UserUpsertedEvent",
        id=text,
        tenant_id=text,
        full_name=".talent.FullName",
        phone_number=".google.protobuf.StringValue",
        email=text,
        status=".talent.UserStatus",
        version=number,
    )
    envelope = _add_message(
        events.message_type,
        "Envelope",
        ("user_upserted", "user_blocked"),
        event_id=text,
        event_type=text,
        occurred_at=".google.protobuf.Timestamp",
        correlation_id=text,
        user_upserted=".talent.UserUpsertedEvent",
        user_blocked=".talent.Envelope.UserBlockedEvent",
    )
    _add_message(envelope.nested_type, "UserBlockedEvent", id=text, version=number)
    pool = descriptor_pool.DescriptorPool()
    for each in known:
        pool.AddSerializedFile(each.serialized_pb)
    pool.Add(names)
    pool.Add(events)
    return pool


_POOL = _pool()


def message(name, fields):
    def camel(value):
        if not isinstance(value, dict):
            return value
        return {key[0].lower() + key[1:]: camel(member) for key, member in value.items()}

    return ParseDict(
        camel(fields), GetMessageClass(_POOL.FindMessageTypeByName(f"talent.{name}"))()
    )


def protobuf_serializer(client, name):
    serializer = ProtobufSerializer(type(message(name, {})), client)
    return lambda value: serializer(value, CONTEXT)


def envelope_message(event):
    fields = {key: value for key, value in event.items() if key != "Payload"}
    return message(
        "Envelope", fields | {event["EventType"].removesuffix("Event"): prefixed(event["Payload"])}
    )


def protobuf(client):
    serialize = protobuf_serializer(client, "Envelope")
    return lambda event: serialize(envelope_message(event))


FORMATS = {"avro": avro, "protobuf": protobuf}
