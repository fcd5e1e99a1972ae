"""FIELDS, EVENT_TYPES, ENUM_NAMES and IGNORED_FIELDS map Talent's names to ours."""

import re
from uuid import UUID

import pytest

from bench.workloads import MAPPING
from bench.workloads import renamed as with_other_names
from bridge import intake
from domain.events import Code, Mismatch
from runtime.errors import WrongCall
from runtime.settings import Reading
from tests.support import builders as b
from tests.support.records import camel_case, read, renamed

USER, TENANT = b.user(3), b.tenant(3)
OTHER = with_other_names(USER)


def test_a_mapped_event_reads_as_the_canonical_one_in_any_spelling():
    for event in (OTHER, renamed(OTHER, camel_case), USER):
        assert read(event, **MAPPING) == read(USER)


def test_a_bare_snapshot_is_recognised_by_its_mapped_names():
    fields = MAPPING["fields"] | {"Tenant": {"Id": "TenantId"}}
    tenant = b.without(b.tenant(3, TenantId=b.COMPANY), "Payload", "Id")
    for mapped, canonical in ((OTHER, USER), (tenant, TENANT)):
        event = read(mapped["Payload"], imported=True, **MAPPING | {"fields": fields})
        assert (event.flaw, event) == (None, read(canonical["Payload"], imported=True))


def test_paths_are_tried_in_order_and_before_the_canonical_name():
    def phone(**payload):
        fields = {"User": {"PhoneNumber": ["Mobile", "Contacts.Work"]}}
        return read(b.user(**payload), fields=fields).user.phone_number

    assert phone(Contacts={"Work": b.THIRD_PHONE}, Mobile=b.OTHER_PHONE) == b.OTHER_PHONE
    assert phone(Contacts={"Work": b.THIRD_PHONE}, Mobile=None) == b.THIRD_PHONE
    assert phone(Contacts=None) == b.PHONE


def test_a_status_event_uses_the_mapping_too():
    block = b.user_blocked(2)
    assert read(block | {"Payload": {"Key": b.USER, "Version": 2}}, **MAPPING) == read(block)


def test_two_fields_may_swap_names():
    fields = {"User": {"Id": "UserId", "TenantId": "Id"}}
    event = read(b.user(id=b.COMPANY, UserId=b.USER), fields=fields)
    assert event.user.company_id == UUID(b.COMPANY)


@pytest.mark.parametrize(
    ("email", "expected"),
    [
        ({"string": "a@example.com"}, "a@example.com"),
        ("a@example.com", "a@example.com"),
        ({"string": None}, None),
    ],
)
def test_a_path_may_lead_through_a_canonical_field(email, expected):
    event = read(b.user(Email=email), fields={"User": {"Email": "Email.string"}})
    assert (event.flaw, event.mismatch, event.user.email) == (None, None, expected)


def test_a_full_name_that_is_only_text_can_be_ignored():
    event = b.user(FullName="Вера Образцова", First="Вера")
    fields = {"User": {"FullName.FirstName": "First"}}
    assert read(event, fields=fields).flaw.detail == "FullName is not a JSON object"
    assert read(event, fields=fields, ignored_fields=["FullName"]).flaw is None


def test_unknown_members_are_named_by_path_unless_a_name_may_be_personal():
    extra = {
        "Meta": {"Source": 1, "a@example.com": 1, "$id": 1},
        "Audit": {"By": {"Id": 1}},
        "_etag": 1,
    }
    event = b.user(FullName={"FirstName": "Вера", "Nick": None}, Email=None, **extra)
    assert read(event, ignored_fields=["audit"]).mismatch == Mismatch(
        ("FullName.Nick", "Meta.Source", "Meta.*"), ("FullName.LastName", "FullName.MiddleName")
    )


def test_an_event_type_is_matched_by_its_full_name_before_its_class():
    settings = {
        "event_types": {"talent.user.locked": "UserBlockedEvent", "Gone": "UserDeletedEvent"},
        "ignored_event_types": ["talent.device.locked"],
    }
    names = (
        "talent.user.locked",
        "talent.device.locked",
        "A.B.Gone, A",
        ["I", "urn:message:A:Gone"],
    )
    kinds = [read(USER | {"EventType": name}, **settings).kind for name in names]
    assert kinds == ["Blocked", "Ignored", "Deleted", "Deleted"]


def test_an_enum_may_have_other_names_and_a_company_type_may_be_new():
    settings = {
        "enum_names": {
            "Status": {"OnHold": "blocked"},
            "Type": {"Builder": "Developer", "Lender": "Bank"},
        },
        "enum_numbers": {"Type": {7: "Lender"}},
    }
    assert read(b.tenant(Status="ON_HOLD"), **settings).status == "Blocked"
    types = [
        read(b.tenant(Type=each), **settings).tenant.type
        for each in ("builder", "Lender", 7, "BANK")
    ]
    assert types == ["Developer", "Bank", "Bank", "Bank"]
    assert read(b.tenant(Type="Insurer"), **settings).flaw.code == Code.UNKNOWN_ENUM


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"fields": {"Users": {}}}, "FIELDS is wrong: there is no aggregate 'Users'"),
        ({"fields": {"User": {"LastName": "A"}}}, "FIELDS is wrong: User has no field 'LastName'"),
        ({"fields": {"User": {"Email": "A..B"}}}, "FIELDS is wrong: 'A..B' for User's Email"),
        ({"fields": {"User": {"Email": []}}}, "FIELDS is wrong: '' for User's Email"),
        ({"ignored_fields": ["A."]}, "IGNORED_FIELDS is wrong: 'A.'"),
        ({"event_types": {"Gone": "?"}}, "EVENT_TYPES is wrong: 'Gone' cannot mean '?'"),
        (
            {"event_types": {"Gone": "UserDeletedEvent"}, "ignored_event_types": ["gone"]},
            "EVENT_TYPES is wrong: 'Gone' is in IGNORED_EVENT_TYPES too",
        ),
        ({"enum_names": {"State": {}}}, "ENUM_NAMES is wrong: there is no enum 'State'"),
        ({"enum_names": {"Status": {"Off": "Frozen"}}}, "ENUM_NAMES is wrong: Status 'Off' cannot"),
        ({"enum_names": {"Type": {"Bank": ""}}}, "ENUM_NAMES is wrong: Type 'Bank' cannot mean ''"),
        ({"enum_names": {"Status": {"1": "Active"}}}, "Status '1' belongs in ENUM_NUMBERS"),
        ({"enum_names": {"Status": {"On": "Active", "ON": "Blocked"}}}, "'ON' is there in two"),
    ],
)
def test_a_wrong_mapping_is_refused_by_name(settings, problem):
    with pytest.raises(WrongCall, match=re.escape(problem)):
        intake.reader(Reading(**settings))
