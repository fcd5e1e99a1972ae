"""What becomes of an entry, and what the sync state then says."""

from uuid import UUID

import pytest

from db.engine import transaction
from db.reports import overview
from domain.records import Record
from tests.support import builders as b
from tests.support.inline import record

ZEROS = "00000000-0000-0000-0000-000000000000"


def test_a_set_aside_snapshot_holds_up_neither_its_neighbours_nor_its_later_events(sync, pin):
    sync.together(
        b.user(),
        b.user(2, FullName=None),
        b.user_blocked(3),
        b.user(id=b.OTHER_USER, PhoneNumber=None),
    )
    assert pin.history() == ["applied", "dead", "applied"]
    assert pin.history(b.OTHER_USER) == ["applied"]


def test_conflict_outranks_other_dead_letters_in_the_sync_state(sync, pin):
    pin.add_investor(b.PHONE)
    sync.one_by_one(b.user(), b.envelope("UserRenamedEvent", {"Id": b.USER}))
    assert pin.state()["status"] == "Conflict"
    assert pin.letter_codes() == ["PHONE_CONFLICT", "UNKNOWN_EVENT"]
    sync.together(b.user(2, PhoneNumber=None))
    assert pin.state()["status"] == "DeadLettered"
    assert pin.state()["last_error"].startswith("IDENTITY_SYNC_UNKNOWN_EVENT")


def test_an_unreadable_record_belongs_to_the_aggregate_that_its_key_names(sync, pin):
    sync.together(junk := record(b"{", key=b.USER, headers=(("origin", b"x"),)))
    [letter] = pin.letters()
    assert Record.unpack(bytes(letter["record"])) == junk
    assert pin.state()["last_event_id"] == UUID(ZEROS)
    assert pin.state()["last_event_at"] == letter["received_at"]


def test_an_unreadable_record_that_names_nobody_has_no_sync_state(sync, pin):
    sync.together(b"{", b"[]")
    assert (pin.letter_codes(), pin.state(ZEROS)) == (["INVALID_EVENT"] * 2, {})


def test_a_tombstone_is_a_dead_letter_for_a_live_user_only(sync, pin):
    sync.together(b.user(), record(None, key=b.USER), record(None, key=b.OTHER_USER))
    assert (pin.letter_codes(), pin.history(b.OTHER_USER)) == (["TOMBSTONE"], ["tombstone"])


def test_an_aggregate_with_only_a_status_event_awaits_a_snapshot_unless_it_was_deleted(sync):
    def awaiting():
        with transaction() as connection:
            return overview.backlog(connection).awaiting_snapshot

    sync.together(b.user_blocked(3), b.user_deleted(2, b.OTHER_USER))
    assert awaiting() == 1
    sync.together(b.user(2), source="import")
    assert awaiting() == 0


def test_more_events_than_one_transaction_takes_apply_in_order(sync, pin):
    count = 5_000
    sync.store(*[b.user(version) for version in range(1, count + 1)])
    assert len(sync.task("User", b.USER)) == 2
    assert (pin.user()["replica_version"], pin.user()["version"]) == (count, count)


def test_before_anything_is_applied_the_sync_state_describes_the_open_letter(sync, pin):
    sync.one_by_one(b.user(FullName=None), second := b.user(2, Status="Frozen"))
    assert pin.state()["last_event_id"] == UUID(second["EventId"])
    sync.one_by_one(third := b.user(3), b.user(4, FullName=None))
    assert pin.state()["last_event_id"] == UUID(third["EventId"])


@pytest.mark.parametrize(
    "bad",
    [
        {"OccurredAt": "0001-01-01T00:00:00+03:00"},
        {"OccurredAt": None},
        {"EventId": ZEROS},
        {"EventId": {}},
        {"CorrelationId": ["a"]},
    ],
)
@pytest.mark.parametrize(
    ("build", "status"),
    [
        (b.user_blocked, "Blocked"),
        (b.user_deleted, "Archived"),
        (lambda version: b.user(version, Status="Blocked"), "Blocked"),
    ],
)
def test_a_block_with_a_bad_envelope_is_a_dead_letter_and_applies_at_once(
    sync, pin, bad, build, status
):
    sync.together(b.user())
    pin.sign_in()
    sync.together(build(2) | bad)
    assert pin.user()["status"] == status
    assert pin.sessions() == ["Revoked"]
    assert pin.letter_codes() == ["INVALID_EVENT"]
    assert next(iter(bad)) in pin.state()["last_error"]
    sync.together(b.user(3))
    assert (pin.user()["status"], pin.letters()) == ("Active", [])


def test_an_unblock_with_a_bad_envelope_waits(sync, pin):
    sync.one_by_one(b.user(), b.user_blocked(2), b.user_unblocked(3) | {"OccurredAt": "?"})
    assert (pin.user()["status"], pin.letter_codes()) == ("Blocked", ["INVALID_EVENT"])


def test_a_sync_state_that_other_code_left_does_not_stop_a_new_user(sync, pin, database):
    database.run(
        """
        INSERT INTO identity.talent_sync_states (aggregate_type, external_id, local_id, last_event_id,
            last_event_at, status)
        VALUES ('User', :id, :id, :id, now(), 'DeadLettered')
        """,
        id=b.USER,
    )

    sync.together(b.user(), b.user(id=b.OTHER_USER, PhoneNumber=b.OTHER_PHONE))

    assert [pin.state(key)["status"] for key in (b.USER, b.OTHER_USER)] == ["Synced", "Synced"]
    assert pin.history() == ["applied"]


@pytest.mark.parametrize(
    "name", ["a\nb", "a\tb\x01c", 'a"b', "a\\nb", "a\\", "{a,b}", "NULL", "null"]
)
def test_a_name_is_stored_as_it_came_whatever_its_characters(sync, pin, name):
    sync.together(b.user(FullName=b.full_name(first=name, middle=None)))
    sync.together(b.user(2, FullName=b.full_name(first=name, last=name, middle=None)))

    user = pin.user()
    assert (user["first_name"], user["last_name"], user["middle_name"]) == (name, name, None)
