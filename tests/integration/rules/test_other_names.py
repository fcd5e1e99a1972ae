"""What becomes of an event that has a renamed field, or that only its Kafka key gives an id."""

import json
from uuid import UUID

import pytest

from tests.support import builders as b
from tests.support.inline import record

INN, NEW_COMPANY = "0274000001", b.new_id()


def replay(cli, sync, *more):
    ran = cli("dlq", "replay", *(more or ["--all"]))
    sync.work()
    return ran


def test_a_field_that_was_renamed_from_the_start_is_named_once_and_a_repair_fills_it(
    sync, pin, cli, export, setting
):
    user = b.phoneless(1, HomePhone=b.PHONE, Hobby="chess")
    file = export(b.tenant(), user, user)

    said = cli("import", file).err
    sync.work()

    assert said.count("seems renamed") == said.count('"PhoneNumber","member":"HomePhone"') == 1
    setting("FIELDS", {"User": {"PhoneNumber": "HomePhone"}})
    cli("verify", file, "--repair")
    sync.work()
    assert pin.user()["phone_number"] == b.PHONE


def test_a_renamed_field_erases_nothing_and_applies_once_it_is_mapped(sync, pin, cli, setting):
    name = {"FirstName": "Вера", "Surname": "Примерова", "MiddleName": None}
    sync.one_by_one(b.user(), b.user(2, FullName=name))
    replay(cli, sync)

    [letter] = pin.letters()
    assert letter["error"].startswith(
        "IDENTITY_SYNC_UNKNOWN_FIELD: the snapshot leaves out FullName.LastName, "
        "and has the new unknown FullName.Surname"
    )
    assert (pin.user()["first_name"], pin.user()["last_name"]) == ("Образец", "Образцова")

    setting("FIELDS", {"User": {"FullName.LastName": "FullName.Surname"}})
    replay(cli, sync)
    assert (pin.user()["last_name"], pin.user()["middle_name"]) == ("Примерова", None)
    assert pin.letters() == []


@pytest.mark.parametrize(
    ("members", "mapping"),
    [
        (
            {"Requisites": {"talent.Requisites": {"Inn": "7"}}},
            {"Requisites": "Requisites.talent.Requisites"},
        ),
        ({"Requisites_Inn": "7"}, {"Requisites.Inn": "Requisites_Inn"}),
        ({"Requisites": {"TaxId": "7"}}, {"Requisites.Inn": "Requisites.TaxId"}),
    ],
    ids=["Avro's JSON", "flat", "renamed"],
)
def test_an_import_with_requisites_in_another_shape_erases_none(
    sync, pin, cli, setting, export, members, mapping
):
    tenant = b.without(b.tenant(2), "Payload", "Requisites")["Payload"]
    ran = cli("import", export(tenant | members))
    sync.work()
    assert "Items that lack a field and have an unknown one: 1" in ran.err
    assert (pin.company()["inn"], pin.letter_codes()) == (INN, ["UNKNOWN_FIELD"])

    setting("FIELDS", {"Tenant": mapping})
    replay(cli, sync)
    assert (pin.company()["inn"], pin.letters()) == ("7", [])


def test_a_member_is_new_unless_the_last_applied_snapshot_had_it(sync, pin, cli, setting):
    sync.one_by_one(b.user(Contacts={"Fax": "1"}), b.user_blocked(2))
    for version in (3, 4):
        sync.one_by_one(b.phoneless(version, Contacts={"Fax": "1", "Mobile": b.PHONE}))
        assert (pin.user()["phone_number"], pin.letter_codes()) == (b.PHONE, ["UNKNOWN_FIELD"])
    assert "Fax" not in pin.letters()[0]["error"]

    setting("IGNORED_FIELDS", ["Contacts.Mobile"])
    replay(cli, sync)
    assert (pin.user()["phone_number"], pin.letters()) == (None, [])


def test_a_new_company_type_is_stored_and_published(sync, pin, setting):
    setting("ENUM_NAMES", {"Type": {"Bank": "Bank"}})
    sync.one_by_one(b.tenant(id=NEW_COMPANY, Type="bank"))
    [message] = pin.outbox(NEW_COMPANY)
    assert (pin.company(NEW_COMPANY)["type"], message["payload"]["Type"]) == ("Bank", "Bank")


def without_id(event, key):
    """Return the event as a record with that key, whose payload calls the id UserId."""
    payload = {"UserId": b.USER, "Version": event["Payload"]["Version"]}
    return record(event | {"Payload": payload}, key=key)


@pytest.mark.parametrize(
    ("event", "status", "letters"),
    [
        (b.user_blocked(3), "Blocked", []),
        (b.user_deleted(3), "Archived", []),
        (b.user_unblocked(3), "Invited", ["INVALID_EVENT"]),
    ],
)
def test_the_key_stands_in_for_the_id_of_a_block_or_a_deletion(sync, pin, event, status, letters):
    sync.together(b.user(), without_id(event, b.USER))
    assert (pin.user()["status"], pin.letter_codes()) == (status, letters)


def test_a_block_by_key_reaches_a_user_who_waits_for_the_company(sync, pin):
    sync.one_by_one(b.user(TenantId=NEW_COMPANY), without_id(b.user_blocked(2), b.USER))
    sync.one_by_one(b.tenant(id=NEW_COMPANY))
    assert (pin.user()["status"], pin.letters()) == ("Blocked", [])


def test_a_block_whose_key_names_nobody_is_a_dead_letter_until_a_replay_finds_the_user(
    sync, pin, cli
):
    sync.one_by_one(without_id(b.user_blocked(2), UUID(b.USER).bytes))
    before = [each["id"] for each in pin.letters()]
    replay(cli, sync)
    assert [each["id"] for each in pin.letters()] == before
    assert pin.letter_codes() == ["INVALID_EVENT"]

    sync.one_by_one(b.user())
    replay(cli, sync)
    assert (pin.user()["status"], pin.letters()) == ("Blocked", [])


def test_a_block_under_a_message_id_applies_once_its_id_is_mapped(sync, pin, cli, setting):
    sync.one_by_one(b.user(), without_id(b.user_blocked(2), b.new_id()))
    assert (pin.user()["status"], pin.letter_codes()) == ("Invited", ["INVALID_EVENT"])

    setting("FIELDS", {"User": {"Id": "UserId"}})
    replay(cli, sync)
    assert (pin.user()["status"], pin.letters()) == ("Blocked", [])


@pytest.mark.parametrize(
    ("order", "arrival"),
    [
        ("bytes_le", "applied"),
        ("bytes", "applied"),
        ("bytes", "queued"),
        ("bytes", "in the same batch"),
    ],
)
def test_a_tombstones_16_bytes_are_tried_in_both_orders(sync, pin, order, arrival):
    events = [b.user()]
    if arrival != "in the same batch":
        (sync.one_by_one if arrival == "applied" else sync.store)(*events)
        events = []
    sync.together(*events, record(None, key=getattr(UUID(b.USER), order)))
    assert (pin.letter_codes(), pin.state()["status"]) == (["TOMBSTONE"], "DeadLettered")


def test_a_tombstone_whose_key_is_not_one_id_is_a_dead_letter(sync, pin):
    sync.together(*(record(None, key=key) for key in (None, "user-17", f"{b.COMPANY}/{b.USER}")))
    assert pin.letter_codes() == ["TOMBSTONE"] * 3


def test_a_corrected_body_needs_a_well_formed_email(sync, pin, cli, tmp_path):
    sync.one_by_one(b.user(PhoneNumber="12"))
    [letter] = pin.letters()
    for email in ("not an email", "a@example.com, b@example.com", "a@example"):
        (tmp_path / "body").write_text(json.dumps(b.user(Email=email)))
        ran = replay(cli, sync, letter["id"], "--body", "body")
        assert (ran.code, "Email is not an email address" in ran.err) == (2, True)
    assert (pin.user(), pin.letters()) == ({}, [letter])
