"""R1: an EventId applies once, and a dead letter that is sent again is replayed."""

import pytest

from tests.support import builders as b
from tests.support import stored
from tests.support.inline import record

MISSING = b.new_id()
ZEROS = "00000000-0000-0000-0000-000000000000"


def test_r1_a_known_event_id_changes_and_publishes_nothing_whatever_its_body(pin, deliver):
    first = b.user()
    deliver(first, first, b.with_fields(first, Version=9, Status="Blocked"))
    assert (pin.user()["status"], len(pin.outbox())) == ("Invited", 2)
    assert pin.history() == ["applied", "duplicate", "duplicate"]
    assert pin.counter("talent_sync_stale_events_total") == 0


@pytest.mark.parametrize(
    "wrong", [{"Status": "Frozen"}, {"Version": "x"}, {"PhoneNumber": b.OTHER_PHONE}]
)
def test_r1_an_open_dead_letter_sent_again_is_replayed_with_the_new_body(pin, deliver, wrong):
    pin.add_investor(b.OTHER_PHONE)
    good = b.user()
    deliver(b.with_fields(good, **wrong), good)
    assert (pin.user()["phone_number"], pin.state()["status"]) == (b.PHONE, "Synced")
    assert pin.history() == ["resent", "applied"]


def test_r1_a_resent_letter_keeps_its_place_behind_a_later_block(sync, pin):
    second = b.user(2, Email=None)
    sync.one_by_one(b.user(), b.with_fields(second, FullName=None), b.user_blocked(3), second)
    assert (pin.user()["email"], pin.user()["status"]) == (None, "Blocked")


def test_r1_the_all_zero_event_id_counts_as_missing(sync, pin):
    sync.together(b.user() | {"EventId": ZEROS}, b.user() | {"EventId": ZEROS})
    assert pin.letter_codes() == ["INVALID_EVENT"] * 2
    assert "EventId" in pin.state()["last_error"]


def test_records_that_are_read_again_change_nothing_dead_letters_and_resends_included(
    sync, database
):
    wrong = b.user(2, Status="Frozen")
    records = [record(each) for each in (b.user(), wrong, wrong, b"junk")]
    sync.one_by_one(*records)
    before = stored.everything(database), stored.counters(database)
    sync.together(*records)
    assert (stored.everything(database), stored.counters(database)) == before


@pytest.mark.parametrize("beside", [(), (b"junk",)])
def test_r1_a_letter_that_named_nobody_is_replayed_when_sent_again_with_its_id(sync, pin, beside):
    good = b.user()
    sync.together(b.with_fields(good, Id="?"))
    sync.together(good, *beside)
    assert (pin.user()["status"], len(pin.letters())) == ("Invited", len(beside))


def test_r1_one_event_id_on_two_aggregates_is_two_events(sync, pin):
    sync.together(b.user(), b.user(id=b.OTHER_USER, PhoneNumber=None))
    block = b.user_blocked(2)
    sync.one_by_one(block, b.with_fields(block, Id=b.OTHER_USER))
    assert (pin.user()["status"], pin.user(b.OTHER_USER)["status"]) == ("Blocked", "Blocked")


def test_r1_another_aggregates_event_closes_no_letter_with_its_event_id(sync, pin):
    good = b.user()
    sync.one_by_one(b.with_fields(good, Id=b.OTHER_USER, FullName=None), good)
    assert (pin.history(), pin.history(b.OTHER_USER)) == (["applied"], ["dead"])


def test_r1_the_new_body_of_a_letter_also_decides_its_status(sync, pin):
    second = b.user(2)
    sync.one_by_one(b.user(), b.with_fields(second, Status="Blocked", PhoneNumber="?"), second)
    assert pin.user()["status"] == "Invited"


def test_r1_each_import_of_an_open_letter_replays_it(sync, pin):
    pin.add_investor(b.PHONE)
    item = record(b.user())
    sync.one_by_one(item, item, source="import")
    pin.update_user(b.INVESTOR, phone_number=None)
    sync.together(item, source="import")
    assert (pin.user()["phone_number"], pin.letters()) == (b.PHONE, [])


def test_r1_the_new_body_of_a_letter_decides_its_status_even_if_it_must_wait(sync, pin):
    second = b.user(2, TenantId=MISSING)
    sync.one_by_one(b.user(), b.with_fields(second, Status="Blocked", PhoneNumber="?"), second)
    sync.together(b.tenant(id=MISSING))
    assert pin.user()["status"] == "Invited"
