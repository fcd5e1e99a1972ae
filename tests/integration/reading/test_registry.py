"""Avro and Protobuf read as the same event in JSON does."""

import json
from datetime import UTC, datetime
from uuid import UUID

import pytest
from confluent_kafka.schema_registry import Schema, header_schema_id_serializer
from confluent_kafka.serialization import MessageField, SerializationContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from admin.actions.doctor import examine
from bridge import intake
from bridge.registry import MISSES
from domain.events import Code
from domain.records import Record
from runtime.errors import Outage
from runtime.settings import Reading
from tests.support import builders as b
from tests.support import serializers as s
from tests.support.records import KAFKA_TIME
from tests.support.records import read as read_json
from tests.support.registry import PASSWORD, Apicurio, Confluent, Karapace

BY_NAME = {
    "EventId": "header:id",
    "EventType": "schema",
    "OccurredAt": "timestamp",
    "Payload": "body",
}


@pytest.fixture(autouse=True)
def configured(registry, setting):
    for name, value in registry.settings.items():
        setting(name.upper(), value)
    intake._registry.cache_clear()


def read(value, key=None, headers=(), **reading):
    record = Record("users/0/0", value, KAFKA_TIME, "User", key, (("id", b"7"), *headers))
    return intake.reader(Reading(**reading))(record, "kafka", "ordinary").event


def under_id(value, schema_id):
    return b"\0" + schema_id.to_bytes(4) + value[5:]


@pytest.mark.parametrize(
    "event",
    [
        b.user(0),
        b.user(2**40, PhoneNumber="8 (916) 123-45-67", Status="Blocked"),
        b.user(PhoneNumber=None, Email=None, FullName=b.full_name(middle=None)),
        b.user_blocked(3),
    ],
    ids=["version 0", "blocked", "nulls", "a block"],
)
@pytest.mark.parametrize("registry", [Confluent, Karapace, Apicurio], indirect=True)
def test_an_event_reads_as_its_json_does(write, event):
    assert (read(write(event)).flaw, read(write(event))) == (None, read_json(event))


def test_an_unspecified_enum_is_unknown(write):
    assert read(write(b.user(Status="Unspecified"))).flaw.code == Code.UNKNOWN_ENUM


def test_the_type_may_be_the_records_name(registry):
    client = registry.client()
    snapshot = s.prefixed(b.user()["Payload"])
    block = b.user_blocked(2)["Payload"]
    union = s.avro_serializer(client, [s.SNAPSHOT, s.BLOCK])
    written = [
        (s.avro_serializer(client, s.SNAPSHOT)(snapshot), "Upserted"),
        (union(snapshot), "Upserted"),
        (union(block), "Blocked"),
        *(
            (s.protobuf_serializer(client, name)(s.message(name, fields)), kind)
            for name, fields, kind in (
                ("UserUpsertedEvent", snapshot, "Upserted"),
                ("Envelope.UserBlockedEvent", block, "Blocked"),
            )
        ),
    ]
    for value, kind in written:
        event = read(value, envelope=BY_NAME)
        assert (event.flaw, event.kind, str(event.aggregate_id)) == (None, kind, b.USER)


@pytest.mark.parametrize(
    ("logical", "value"),
    [
        ("timestamp-millis", 1767000000000),
        ("local-timestamp-micros", 1767 * 10**12),
        ("timestamp-nanos", 1767 * 10**15),
    ],
)
def test_avros_logical_types_mean_what_they_say(registry, logical, value):
    fixed = {"type": "fixed", "name": "Guid", "size": 16, "logicalType": "uuid"}
    time = {"type": "long", "logicalType": logical}
    schema = s.record("UserBlockedEvent", Id=fixed, Version="int", At=["null", time])
    data = s.avro_serializer(registry.client(), schema)(
        {"Id": UUID(b.USER).bytes, "Version": 2, "At": value}
    )

    event = read(data, envelope=BY_NAME | {"OccurredAt": "body:At"})

    assert str(event.aggregate_id) == b.USER
    assert event.occurred_at == datetime(2025, 12, 29, 9, 20, tzinfo=UTC)


def test_a_time_that_cannot_be_does_not_lose_a_block(registry):
    client, message = registry.client(), s.envelope_message(b.user_blocked(2))
    message.occurred_at.seconds = -(10**12)
    for value in (
        s.avro(client)(b.user_blocked(2, at=-(10**18))),
        s.protobuf_serializer(client, "Envelope")(message),
    ):
        event = read(value)
        assert (event.status, event.flaw.detail.split()[0]) == ("Blocked", "OccurredAt")


def test_bytes_that_do_not_fit_and_an_unknown_id_say_so(write, registry):
    value, key = write(b.user()), b"\0\0\0\0\x09\x48" + b.USER.encode()
    for wrong in (value[:-3], value + b"\xff"):
        assert "does not fit schema id" in read(wrong).flaw.detail
    for schema_id in (77, 2**32 - 1):
        event = read(under_id(value, schema_id), key)
        assert event.flaw.detail == f"schema id {schema_id} is not in the schema registry"
        assert str(event.aggregate_id) == b.USER


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(at=st.integers(5, 200), noise=st.binary(min_size=1, max_size=12))
def test_damaged_bytes_never_raise_and_quote_nothing(write, at, noise):
    value = write(b.user())
    event = read(value[:at] + noise + value[at + len(noise) :])
    assert event.is_readable or "Образ" not in event.flaw.detail


def test_a_flood_of_unknown_ids_is_no_flood_of_requests_and_hides_no_new_schema(write, registry):
    value = write(b.user())
    read(value)
    registry.requests.clear()

    events = [read(under_id(value, schema_id)) for schema_id in [15] * 500 + [*range(1_000, 3_000)]]

    assert len(registry.requests) <= MISSES * 2
    assert all("schema id" in each.flaw.detail for each in events)
    new = s.avro_serializer(registry.client(), s.BLOCK)(b.user_blocked(2)["Payload"])
    assert read(new, envelope=BY_NAME).flaw is None


@pytest.mark.parametrize("status", [401, 403, 404, 429, 500])
def test_a_registry_that_fails_is_an_outage_and_json_needs_none(registry, status):
    value, registry.failure = s.avro(registry.client())(b.user()), status

    with pytest.raises(Outage, match=f"schema registry .*{status}") as outage:
        read(value)

    assert PASSWORD not in str(outage.value)
    assert read(value[:5] + json.dumps(b.user()).encode()).flaw is None
    registry.failure = None
    assert read(value).flaw is None


def test_the_reading_settings_hold_for_these_formats_too(write):
    event = read(
        write(b.user(Status="Unspecified", Email=b.OTHER_PHONE)),
        fields={"User": {"PhoneNumber": "Email"}},
        enum_names={"Status": {"Unspecified": "Blocked"}},
    )
    assert (event.flaw, event.status, event.user.phone_number) == (None, "Blocked", b.OTHER_PHONE)
    block = write(b.user_blocked(2))
    assert read(block, event_types={"UserBlockedEvent": "UserDeletedEvent"}).status == "Deleted"


@pytest.mark.parametrize("form", s.FORMATS)
def test_the_schemas_guid_or_number_may_be_in_confluents_header(registry, form):
    context, event = SerializationContext("users", MessageField.VALUE, []), b.user()
    options = {"schema.id.serializer": header_schema_id_serializer}
    value = s.FORMATS[form](registry.client(), context=context, **options)(event)
    [(name, header)] = context.headers
    prefixed = s.FORMATS[form](registry.client())(event)

    assert read(value, headers=[(name, header)]) == read_json(event)
    assert read(value, headers=[(name, prefixed.removesuffix(value))]) == read_json(event)
    assert read(json.dumps(event).encode(), headers=[(name, header)]) == read_json(event)


def test_a_schema_and_its_references_are_found_in_the_topics_context(registry):
    for number, subject in enumerate(("name", "talent/name.proto")):  # Ids 1 and 2 of another team.
        other = Schema(json.dumps(s.record(f"Other{number}", Total="long")), "AVRO")
        registry.client().register_schema(subject, other)
    registry.context, event = ":.talent:", b.user()
    values = [form(registry.client())(event) for form in s.FORMATS.values()]
    registry.context = ""

    assert [read(value) for value in values] == [read_json(event)] * 2


@pytest.mark.parametrize("status", [400, 403, 500])
def test_one_schema_that_the_registry_refuses_spoils_only_its_own_records(registry, status):
    refused, served = (form(registry.client())(b.user()) for form in s.FORMATS.values())
    registry.refused[int.from_bytes(refused[1:5])] = status

    flaw = read(refused).flaw
    assert f"refused by the schema registry (HTTP {status})" in flaw.detail
    assert flaw.needs_schema is True
    registry.requests.clear()
    assert (read(refused).flaw, registry.requests) == (flaw, [])
    assert read(served).flaw is None


def registry_findings():
    return [each.says for each in examine() if each.subject == "registry" and each.mend]


def test_doctor_tries_the_topics_own_schemas_and_no_others(registry, setting):
    setting("USERS_TOPIC", "users")
    registry.client().register_schema("payments-value", Schema('"long"', "AVRO"))
    registry.refused[1] = 403
    assert registry_findings() == []

    value = s.protobuf(registry.client())(b.user())
    assert registry_findings() == []

    registry.sources["talent/events.proto"] += "message {"
    intake._registry.cache_clear()
    assert registry_findings() == [
        "schema id 3 of users has a schema that cannot be read (CalledProcessError)"
    ]

    registry.refused[int.from_bytes(value[1:5])] = 500
    intake._registry.cache_clear()
    assert "schema id 3 of users is refused" in registry_findings()[0]


def test_validate_reads_such_records_as_kcat_prints_them(write, cli, tmp_path):
    escaped = b"".join(
        b"\\u%04x" % byte if byte < 32 or byte in b'"\\' else bytes([byte])
        for byte in write(b.user())
    )
    (tmp_path / "dump").write_bytes(b'{"key": null, "payload": "%s"}\n' % escaped)
    ran = cli("validate", "--kafka", "dump")
    assert (ran.code, f"UserUpsertedEvent for {b.USER}" in ran.out) == (0, True)
