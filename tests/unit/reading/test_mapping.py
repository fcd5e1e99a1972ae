"""Which fields a snapshot needs, and what becomes of a record that cannot be read."""

import json
from uuid import UUID

import pytest
from msgspec.structs import replace

from domain.events import NIL, Code, Mismatch, TenantFields, UserFields
from domain.records import SIZE_LIMIT
from tests.support import builders as b
from tests.support.records import read


def test_every_field_of_a_tenant_is_mapped():
    event = read(b.tenant(7, LogoFileId=b.OTHER_COMPANY))
    assert (event.aggregate_type, event.aggregate_id) == ("Tenant", UUID(b.COMPANY))
    assert (event.version, event.status, event.flaw) == (7, "Active", None)
    assert event.tenant == TenantFields(
        "ООО «Северный квартал»",
        "Developer",
        UUID(b.OTHER_COMPANY),
        "ООО «СК»",
        "0274000001",
        "027401001",
        "1020200000001",
        "Уфа, ул. Образцовая, 1",
    )


def test_every_field_of_a_user_is_mapped():
    event = read(b.user())
    assert (event.aggregate_type, event.correlation_id, event.flaw) == ("User", "req-42", None)
    assert event.user == UserFields(
        UUID(b.COMPANY), "Образец", "Образцова", "Образцовна", b.PHONE, "sample.manager@example.com"
    )


@pytest.mark.parametrize(
    ("build", "field"),
    [(b.tenant, name) for name in ("Id", "Version", "Status", "Name", "Type")]
    + [(b.user, name) for name in ("Id", "Version", "Status", "TenantId", "FullName")],
)
def test_a_required_field_that_is_absent_null_or_blank_is_named(build, field):
    for body in (
        b.without(build(), "Payload", field),
        build(**{field: None}),
        build(**{field: " "}),
    ):
        flaw = read(body).flaw
        assert flaw.code == Code.INVALID_EVENT
        assert flaw.detail.startswith(field)


@pytest.mark.parametrize("field", ["EventId", "EventType", "OccurredAt", "Payload"])
def test_a_missing_part_of_the_envelope_is_a_flaw_and_only_type_and_payload_are_needed_to_read_on(
    field,
):
    event = read(b.without(b.user(), field))
    kind = "Unreadable" if field in ("EventType", "Payload") else "Upserted"
    assert (event.kind, event.flaw.detail) == (kind, f"{field} is missing")


def test_the_all_zero_event_id_counts_as_missing():
    assert read(b.user() | {"EventId": str(NIL)}).flaw.detail.startswith("EventId is missing")


@pytest.mark.parametrize("name", [{"FirstName": "Образец"}, {"LastName": "Образцова"}])
def test_either_name_is_enough(name):
    assert read(b.user(FullName=name)).flaw is None


def test_a_middle_name_alone_is_not_enough():
    assert read(b.user(FullName={"MiddleName": "Образцовна"})).flaw.detail.startswith("FullName")


@pytest.mark.parametrize("empty", [None, "", " \t"])
def test_an_optional_field_that_is_null_or_blank_becomes_null(empty):
    user = read(b.user(PhoneNumber=empty, Email=empty, FullName=b.full_name(middle=empty)))
    assert (user.flaw, user.user) == (None, UserFields(UUID(b.COMPANY), "Образец", "Образцова"))
    tenant = read(b.tenant(Name="N", LogoFileId=empty, Requisites={"Inn": empty}))
    assert (tenant.flaw, tenant.tenant) == (None, TenantFields("N", "Developer"))


def test_unknown_fields_are_ignored():
    event = b.user()
    extended = b.with_fields(event, Tags=[{"a": None}]) | {"Shard": 3}
    assert read(extended) == replace(read(event), mismatch=Mismatch(("Tags",), ()))


@pytest.mark.parametrize("version", [0, 2**63 - 1])
def test_a_version_runs_from_zero_to_the_largest_long(version):
    assert read(b.user(version)).version == version


@pytest.mark.parametrize("version", [-1, 2**63, 10**40, 1.5, 1e17, True, "1e3", "-1", "٣", [1]])
def test_any_other_version_makes_the_record_unreadable(version):
    event = read(b.user(version))
    assert event.kind == "Unreadable"
    assert event.flaw.detail.startswith("Version")


@pytest.mark.parametrize("field", ["Status", "Type"])
def test_an_unknown_enum_value_is_its_own_code(field):
    flaw = read(b.tenant(**{field: "Frozen"})).flaw
    assert flaw.code == Code.UNKNOWN_ENUM
    assert flaw.detail.startswith(f"{field} 'Frozen'")


@pytest.mark.parametrize("email", ["a\0b", "a\ud800b", 5, {}])
def test_a_bad_field_leaves_what_the_snapshot_takes_away_readable(email):
    event = read(b.user(4, Status="Blocked", Email=email))
    assert (event.kind, event.version, event.status) == ("Upserted", 4, "Blocked")
    assert (event.user.phone_number, event.user.email) == (b.PHONE, None)
    assert event.flaw.detail.startswith("Email")


def test_a_tax_number_as_a_json_number_is_refused_since_it_has_lost_its_zeros():
    flaw = read(b.tenant(Requisites={"Inn": 274000001})).flaw
    assert flaw.detail == "Requisites.Inn is not text"


def test_a_record_of_256_kib_is_read_and_a_larger_one_is_not():
    value = json.dumps(b.user()).encode().ljust(SIZE_LIMIT)
    assert read(value).flaw is None
    assert "256 KiB" in read(value + b" ").flaw.detail


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        (b"", "is not JSON"),
        (b'{"EventId": ', "is not JSON"),
        (b"[1]", "is not a JSON object"),
        ('{"Name": "Образец"}'.encode("cp1251"), "is not UTF-8"),
        (b"[" * 100_000, "nests too deeply"),
        (b'{"a": ' + b"9" * 100_000 + b"}", "too long a number"),
        (b"\0\0\0\0\x07\x02\x48avro", "SCHEMA_REGISTRY_URL"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_unreadable_record_says_why_and_belongs_to_its_key(value, problem):
    event = read(value, key=b.USER.encode())
    assert (event.kind, event.flaw.code) == ("Unreadable", Code.INVALID_EVENT)
    assert problem in event.flaw.detail
    assert (event.aggregate_id, event.id) == (UUID(b.USER), NIL)


def test_the_id_in_the_payload_counts_and_not_the_key():
    for event in (b.user(), b.without(b.user(), "OccurredAt")):
        assert read(event, key=b.OTHER_USER.encode()).aggregate_id == UUID(b.USER)


def test_an_unknown_event_type_is_refused_unless_it_is_ignored():
    event = b.user() | {"EventType": "A.B.UserLoggedInEvent"}
    assert read(event).flaw.code == Code.UNKNOWN_EVENT
    ignored = read(event, ignored_event_types=["UserLoggedInEvent"])
    assert (ignored.kind, ignored.flaw) == ("Ignored", None)


def test_a_known_event_type_can_be_ignored_too():
    assert read(b.user_blocked(2), ignored_event_types=["UserBlockedEvent"]).kind == "Ignored"


def test_a_bare_snapshot_gets_an_event_id_from_its_type_id_and_version():
    def event_id(event):
        return read(event["Payload"], imported=True).id

    assert event_id(b.user(1)) == event_id(b.user("1", id=b.USER.upper(), Email=None))
    others = (b.user(1), b.user(2), b.user(1, id=b.OTHER_USER), b.tenant(1, id=b.USER))
    assert len({event_id(each) for each in others}) == 4


def test_a_bare_snapshot_is_no_kafka_event():
    assert read(b.user()["Payload"]).flaw.detail == "EventType is missing"
