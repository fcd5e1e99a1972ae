"""Each ENVELOPE recipe, as the docs print it, on a record shaped as its framework shapes it."""

import json
import re
from datetime import UTC, datetime

import pytest

from runtime.settings import Reading
from tests.support import builders as b
from tests.support.records import camel_case, read, renamed
from tests.support.released import ROOT

PAGE = (ROOT / "docs/producers.md").read_text(encoding="utf-8")
RECIPES = {
    title: Reading(
        **{name.lower(): value for name, value in re.findall(r"TALENT_SYNC_(\w+)='(.+)'", block)}
    ).model_dump()
    for title, block in re.findall(r"## (.+)\n\n```sh\n([^`]+)```", PAGE)
}

ID, TIME = b.new_id(), "2026-12-01T06:30:00Z"
PAYLOAD = b.user(3)["Payload"]
CAMEL = renamed(PAYLOAD, camel_case)
# By default, .NET writes an enum as its number.
NUMBERED, CAMEL_NUMBERED = PAYLOAD | {"Status": 0}, CAMEL | {"status": 0}
URN = "urn:message:Talent.Events:UserUpsertedEvent"

# The body, the headers, and the EventId and CorrelationId that they carry.
SAMPLES = {
    "MassTransit": (
        CAMEL_NUMBERED,
        {"MessageId": ID, "CorrelationId": "c", "MT-MessageType": URN},
        ID,
        "c",
    ),
    "MassTransit's JSON envelope": (
        {
            "messageId": ID,
            "correlationId": "c",
            "messageType": [URN, "urn:message:Talent.Events:IEvent"],
            "message": CAMEL_NUMBERED,
            "sentTime": TIME,
            "headers": {},
        },
        {},
        ID,
        "c",
    ),
    "CAP": (
        NUMBERED,
        {
            "cap-msg-id": "1864212345678901248",
            "cap-corr-id": "c",
            "cap-msg-type": "UserUpsertedEvent",
            "cap-senttime": "12/01/2026 09:30:00",
            "cap-callback-name": None,
        },
        "1864212345678901248",
        "c",
    ),
    "KafkaFlow": (
        NUMBERED | {"EventId": ID},
        {"Message-Type": "Talent.Events.UserUpsertedEvent, Talent.Events"},
        ID,
        None,
    ),
    "Wolverine": (
        CAMEL_NUMBERED,
        {
            "id": ID,
            "correlation-id": "c",
            "message-type": "Talent.Events.UserUpsertedEvent",
            "sent-at": "2026-12-01 06:30:00:000000 Z",
        },
        ID,
        "c",
    ),
    "Debezium's outbox router": (
        json.dumps(PAYLOAD),
        {"id": ID, "eventType": "UserUpsertedEvent"},
        ID,
        None,
    ),
    "CloudEvents, binary mode": (
        CAMEL,
        {"ce_id": "A-1", "ce_type": "com.example.UserUpsertedEvent", "ce_time": TIME},
        "A-1",
        None,
    ),
    "CloudEvents, structured mode": (
        {
            "specversion": "1.0",
            "id": "A-1",
            "source": "/talent",
            "type": "com.example.UserUpsertedEvent",
            "time": TIME,
            "tenantid": "an extension, which makes it no bare snapshot",
            "data": CAMEL,
        },
        {},
        "A-1",
        None,
    ),
}


@pytest.mark.parametrize("framework", sorted(SAMPLES.keys() | RECIPES.keys()))
def test_a_recipe_reads_its_frameworks_record_as_the_canonical_one(framework):
    body, headers, event_id, correlation_id = SAMPLES[framework]
    canonical = b.user(3, at=TIME) | {"EventId": event_id, "CorrelationId": correlation_id}
    event = read(body, headers=headers, **RECIPES[framework])
    assert (event.flaw, event) == (None, read(canonical))
    if not headers:
        assert read(body, imported=True, **RECIPES[framework]) == event


@pytest.mark.parametrize("framework", SAMPLES)
def test_a_file_still_holds_bare_snapshots_and_canonical_envelopes_under_a_recipe(framework):
    for item in (b.tenant(), b.user_blocked(2), b.tenant()["Payload"], PAYLOAD):
        event = read(item, imported=True, **RECIPES[framework])
        assert (event.flaw, event) == (None, read(item, imported=True))


def test_a_bare_snapshot_has_the_event_id_that_earlier_releases_gave_it():
    snapshot = PAYLOAD | {"Id": "a0000000-0000-4000-8000-000000000001", "Version": 3}
    sound, unreadable = (read(snapshot | {"Version": it}, imported=True) for it in (3, "x"))
    assert str(sound.id) == "acfe9a56-be02-51a1-9baa-4b627368defa"
    assert str(unreadable.id) == "f6765248-f8a8-5043-b6df-7af0bdf9ee76"


@pytest.mark.parametrize("place", ["body", "body:payload"])
def test_kafka_connects_wrapper_around_the_payload_is_removed(place):
    body, headers, *_ = SAMPLES["Debezium's outbox router"]
    settings = RECIPES["Debezium's outbox router"]
    envelope = settings["envelope"] | {"Payload": place}
    wrapped = read(
        {"schema": {"type": "string"}, "payload": body}, headers=headers, envelope=envelope
    )
    assert (wrapped.flaw, wrapped) == (None, read(body, headers=headers, **settings))


def test_a_type_in_a_header_can_be_ignored_though_the_body_is_no_json():
    settings = RECIPES["Wolverine"]
    ping = read(b"\1\2\3\4", headers={"message-type": "wolverine-ping"}, **settings)
    assert ping.kind == "Ignored"


def test_kafkas_timestamp_stands_for_the_time_unless_the_record_has_none():
    envelope = {"OccurredAt": "timestamp"}
    assert read(b.user(), envelope=envelope).occurred_at == datetime(2026, 12, 1, 6, 30, tzinfo=UTC)
    assert read(b.user(), envelope=envelope, timestamp=-1).flaw.detail == "OccurredAt is missing"


def test_a_missing_header_is_named_by_its_part():
    event = read(PAYLOAD, **RECIPES["CAP"])
    assert (event.kind, event.flaw.detail) == ("Unreadable", "EventType is missing")
