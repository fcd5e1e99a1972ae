"""docs/asyncapi.json against the code, the real reader and really published messages."""

import json

import pytest
from jsonschema import Draft7Validator, FormatChecker

from admin.asyncapi import document
from domain.wire.reader import Reader
from domain.wire.vocabulary import EVENT_TYPES
from tests.support import builders as b
from tests.support.inline import record
from tests.support.released import ROOT
from tests.support.waiting import wait_for

CONTRACT = json.loads((ROOT / "docs/asyncapi.json").read_text())
MESSAGES = CONTRACT["components"]["messages"]

FILE_ID = "f0000000-0000-4000-8000-000000000001"
INCOMING = [
    b.tenant(LogoFileId=FILE_ID),
    b.user(),
    *(build(2) for build in (b.tenant_blocked, b.tenant_unblocked, b.tenant_deleted)),
    *(build(2) for build in (b.user_blocked, b.user_unblocked, b.user_deleted)),
]


def errors(schema, value):
    whole = schema | {"components": CONTRACT["components"]}
    validator = Draft7Validator(whole, format_checker=FormatChecker())
    return [error.message for error in validator.iter_errors(value)]


def described(schema):
    """Yield the path of each field that a schema describes."""
    for choice in schema.get("anyOf", []):
        yield from described(choice)
    if "$ref" in schema:
        yield from described(CONTRACT["components"]["schemas"][schema["$ref"].split("/")[-1]])
    for name, field in schema.get("properties", {}).items():
        yield from [(name,), *((name, *path) for path in described(field))]


def test_the_contract_in_the_manual_is_the_one_that_the_code_generates():
    assert document() == CONTRACT, "Run: talent-sync asyncapi > docs/asyncapi.json"


def test_each_incoming_type_has_a_sample():
    assert {event["EventType"] for event in INCOMING} == EVENT_TYPES.keys()


@pytest.mark.parametrize("event", INCOMING, ids=lambda event: event["EventType"])
def test_the_reader_reads_each_described_field_and_requires_the_same_ones(event):
    schema, whole = MESSAGES[event["EventType"]]["payload"], Reader().read(record(event))
    assert (errors(schema, event), whole.flaw) == ([], None)

    for path in described(schema):
        less = b.without(event, *path)
        read = Reader().read(record(less))
        assert read != whole, path
        assert bool(read.flaw) == bool(errors(schema, less)), path


def test_published_messages_of_every_type_fit_their_channel(deployment, pin):
    deployment.start("bridge", "worker", "beat")
    bare = b.user(id=b.OTHER_USER, FullName={"LastName": "Б"}, PhoneNumber=None, Email=None)
    del bare["CorrelationId"]
    deployment.send(b.tenant(LogoFileId=FILE_ID, Status="Blocked"), b.user(Status="Blocked"), bare)
    wait_for(lambda: pin.user() and pin.user(b.OTHER_USER) and pin.quiet())

    for topic in deployment.topics.outgoing:
        channel = CONTRACT["channels"][topic.partition(".")[2]]
        records = deployment.published(topic)
        assert {each.body["EventType"] for each in records} == channel["messages"].keys()
        for each in records:
            message = MESSAGES[each.body["EventType"]]
            assert errors(message["payload"], each.body) == []
            assert errors(message["headers"], each.headers) == []
            assert errors(message["bindings"]["kafka"]["key"], each.key) == []
            assert errors(message["payload"], b.without(each.body, "Payload", "Version"))
