"""Each spelling of a .NET producer reads as the canonical form does."""

import json
import re
from datetime import UTC, datetime
from uuid import UUID

import pytest

from domain.events import Code
from domain.wire import standard
from tests.support import builders as b
from tests.support.records import camel_case, read, renamed

USER, TENANT = b.user(3), b.tenant(3, LogoFileId=b.OTHER_COMPANY)


@pytest.mark.parametrize("event", [USER, TENANT], ids=["user", "tenant"])
@pytest.mark.parametrize(
    "rename",
    [
        camel_case,
        lambda name: re.sub(r"(?<=.)(?=[A-Z])", "_", name).lower(),
        lambda name: {"LogoFileId": "Logo", "PhoneNumber": "Phone"}.get(name, name),
    ],
    ids=["camelCase", "snake_case", "Logo and Phone"],
)
def test_names_may_be_spelled_another_way(event, rename):
    assert read(renamed(event, rename)) == read(event)


@pytest.mark.parametrize(
    "fields",
    [
        {"Status": "ACTIVE"},
        {"Status": " active "},
        {"Id": b.USER.upper()},
        {"Id": f"{{{b.USER}}}"},
        {"TenantId": b.COMPANY.replace("-", "")},
        {"Version": "3"},
        {"Version": 3.0},
        {"Version": " 3 "},
        {"Email": " sample.manager@example.com "},
    ],
    ids=str,
)
def test_values_may_be_spelled_another_way(fields):
    assert read(b.with_fields(USER, **fields)) == read(USER)


@pytest.mark.parametrize("number", [1, "1"])
def test_an_enum_number_means_what_the_setting_says(number):
    numbers = {"Status": {1: "Active"}, "Type": {0: "Developer"}}
    assert read(b.with_fields(TENANT, Status=number, Type=0), enum_numbers=numbers) == read(TENANT)


def test_an_unmapped_enum_number_is_never_guessed():
    event = read(b.with_fields(TENANT, Status=0), enum_numbers={"Type": {0: "Developer"}})
    assert (event.status, event.flaw.code) == (None, Code.UNKNOWN_ENUM)
    assert "ENUM_NUMBERS" in event.flaw.detail


def test_an_event_id_that_is_no_uuid_always_gives_the_same_one():
    ids = [read(USER | {"EventId": each}).id for each in (17, "17", " 17", "order-17")]
    assert ids[0] == ids[1] == ids[2] != ids[3]


@pytest.mark.parametrize(
    ("written", "microsecond"),
    [
        ("2026-12-01T06:30:00Z", 0),
        ("2026-12-01t06:30:00z", 0),
        ("2026-12-01T06:30:00", 0),
        ("2026-12-01T06:30:00.5Z", 500_000),
        ("2026-12-01T09:30:00.1234567+03:00", 123_456),
        ("2026-12-01 06:30:00:123456 Z", 123_456),
    ],
)
def test_a_time_has_up_to_seven_fractional_digits_and_is_utc_without_a_zone(written, microsecond):
    assert read(b.user(at=written)).occurred_at == datetime(2026, 12, 1, 6, 30, 0, microsecond, UTC)


@pytest.mark.parametrize(
    "written",
    ["12/01/2026 09:30:00", "20261201093000", "0001-01-01T00:00:00+03:00", 0, True, -1796106600],
)
def test_an_ambiguous_or_impossible_time_is_refused(written):
    assert read(b.user(at=written)).flaw.detail.startswith("OccurredAt")


@pytest.mark.parametrize(
    "name",
    [
        "A.B.UserUpsertedEvent, A.B",
        "A.B.Events+UserUpsertedEvent, A.B, Version=1.0.0.0, Culture=neutral",
        "urn:message:A.B:UserUpsertedEvent",
        "user_upserted_event",
        ["urn:message:A.B:IEvent", "urn:message:A.B:UserUpsertedEvent"],
        "urn:message:A.B:UserUpsertedEvent;urn:message:A.B:IEvent",
    ],
    ids=str,
)
def test_a_type_may_come_with_its_namespace_assembly_or_interfaces(name):
    assert read(USER | {"EventType": name}) == read(USER)


@pytest.mark.parametrize("prefix", [b"\xef\xbb\xbf", b"\0\0\0\0\x2a"], ids=["BOM", "registry"])
def test_a_byte_order_mark_or_a_registry_prefix_may_lead(prefix):
    assert read(prefix + json.dumps(USER).encode()) == read(USER)


@pytest.mark.parametrize(
    "key",
    [
        b.USER.upper().encode(),
        UUID(b.USER).bytes_le,
        b"\0\0\0\0\x61\x48" + b.USER.encode(),
        f"Struct{{id={UUID(b.USER).hex}}}".encode(),
        *(
            json.dumps(each).encode()
            for each in (b.USER, {"Id": b.USER}, {"schema": {"type": "string"}, "payload": b.USER})
        ),
    ],
)
def test_a_tombstone_belongs_to_its_key_as_text_json_or_guid_bytes(key):
    event = read(None, key=key)
    assert (event.kind, event.aggregate_id) == ("Tombstone", UUID(b.USER))


@pytest.mark.parametrize(
    ("written", "microsecond"),
    [(1767000000, 0), (1767000000.25, 250_000), (1767000000001, 1_000), ("1767000000000001", 1)],
)
def test_a_unix_time_has_the_unit_that_its_size_says(written, microsecond):
    expected = datetime(2025, 12, 29, 9, 20, 0, microsecond, UTC)
    assert read(b.user(at=written)).occurred_at == expected


@pytest.mark.parametrize("unseen", ["\u200d", " \u200b\ufeff ", "\u3164", "\u202d\u202c"])
def test_text_that_cannot_be_seen_is_blank(unseen):
    assert "neither" in read(b.user(FullName=b.full_name(unseen, unseen))).flaw.detail
    joined = "क्\u200dष 👩\u200d💻"
    user = read(b.user(FullName=b.full_name(joined, unseen), Email=unseen)).user
    assert (user.first_name, user.last_name, user.email) == (joined, None, None)


def test_a_reference_to_another_object_is_not_an_empty_one():
    for event, field in (
        (b.tenant(Requisites={"$ref": "3"}), "Requisites"),
        (b.user(FullName={"$ref": "3"}), "FullName"),
        (b.user() | {"Payload": {"$ref": "3"}}, "Payload"),
    ):
        assert read(event).flaw.detail.startswith(f"{field} is a $ref")
    assert read(b.tenant(Requisites={"$id": "3", "Inn": "1"})).tenant.inn == "1"


def test_a_member_with_a_leading_underscore_replaces_no_field():
    event = read(b.tenant(Status="Blocked", Name="Ольха", _status="active", **{"__name": "cdc"}))
    assert event.status == "Blocked"
    assert event.tenant.name == "Ольха"
    assert event.flaw is None
    assert event.mismatch is None


def test_the_exact_spelling_wins_in_either_order():
    block = b.user_blocked(2)
    for payload in (
        {"id": b.OTHER_USER} | block["Payload"],
        block["Payload"] | {"id": b.OTHER_USER},
    ):
        assert read(block | {"Payload": payload, "event_type": "UserUnblockedEvent"}) == read(block)


def test_two_other_spellings_must_agree():
    name = {"FirstName": "Вера", "lastName": "Образцова", "last_name": "Образцова"}
    assert read(b.user(FullName=name, tags=1, Tags=2)).flaw is None
    event = read(b.user(Status="Blocked", FullName=name | {"lastname": "Примерова"}))
    assert event.flaw.detail == "LastName comes in two spellings, with different values"
    assert event.status == "Blocked"
    block = b.user_blocked(2) | {"Payload": {"id": b.USER, "ID": b.OTHER_USER, "Version": 2}}
    assert read(block, key=b.USER.encode()).kind == "Unreadable"


def test_a_payload_may_be_json_inside_a_string():
    event = b.user()
    assert read(event | {"Payload": json.dumps(event["Payload"])}) == read(event)
    assert read(event | {"Payload": "{"}).flaw.detail == "Payload is not a JSON object"


ODD_VALUES = [None, "", " ", " x ", "\u200b", "a\0", 0, -1, 2**63, 3.0, "3", True, [], {}, "0" * 32]
ODD_VALUES += ["active", "Blocked", "8 916 123-45-67", b.USER.upper(), "1796117400", "\ud800"]


def odd_forms(document):
    """Yield the document with each member in turn left out, doubled in lower case, or made odd."""
    for name, value in document.items():
        yield {key: each for key, each in document.items() if key != name}
        yield document | {name.lower(): "x"}
        for odd in [*ODD_VALUES, *(odd_forms(value) if isinstance(value, dict) else ())]:
            yield document | {name: odd}


def test_the_shortcut_for_the_standard_form_reads_whatever_the_long_way_does():
    long_way = {"ignored_fields": ["NotThere"]}  # Any reading setting turns the shortcut off.
    taken = 0
    for event in [USER, *odd_forms(USER)]:
        value = json.dumps(event).encode()
        assert read(value) == read(value, **long_way), event
        taken += standard.user_snapshot(value, "RU", None) is not None
    assert taken > 20
