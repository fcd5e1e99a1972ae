"""R6: a phone number has one live owner, and a second claim waits or goes to care."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy.exc import IntegrityError

from tests.support import builders as b
from tests.support import stored


def colleague(version=1, **fields):
    return b.user(version, id=b.OTHER_USER, **fields)


def test_a_number_is_unique_among_users_who_are_not_archived(sync, pin):
    sync.together(b.user())
    with pytest.raises(IntegrityError):
        pin.add_investor(b.PHONE)
    sync.together(b.user_deleted(2))
    pin.add_investor(b.PHONE)


def test_r6_an_investors_number_gives_a_dead_letter_and_a_ticket_and_merges_nothing(sync, pin):
    pin.add_investor(b.PHONE)
    investor = pin.user(b.INVESTOR)
    sync.together(b.user(PhoneNumber="8 916 123 45 67"))
    assert (pin.user(), pin.user(b.INVESTOR)) == ({}, investor)
    assert pin.tickets() == [(b.USER, b.INVESTOR, "Open")]
    assert (pin.state()["status"], pin.letter_codes()) == ("Conflict", ["PHONE_CONFLICT"])


def test_one_ticket_for_a_pair_however_often_the_event_or_its_successors_come(sync, pin):
    pin.add_investor(b.PHONE)
    sync.one_by_one(first := b.user(), first, b.user(2), b.user(3, FullName=None), b.user(4))
    assert pin.tickets() == [(b.USER, b.INVESTOR, "Open")]
    assert pin.letter_codes() == ["PHONE_CONFLICT"]


def test_a_ticket_closes_when_a_successor_has_another_number(sync, pin):
    pin.add_investor(b.PHONE)
    sync.one_by_one(b.user(), b.user(2, PhoneNumber=b.OTHER_PHONE))
    assert pin.tickets() == [(b.USER, b.INVESTOR, "Closed")]
    assert (pin.state()["status"], pin.history()) == ("Synced", ["superseded", "applied"])


def test_a_talent_users_number_is_waited_for_and_then_is_a_conflict(sync, pin):
    sync.one_by_one(colleague(), b.user())
    sync.retry()
    assert (pin.history(), pin.tickets()) == (["waiting"], [])
    sync.retry()
    assert pin.tickets() == [(b.USER, b.OTHER_USER, "Open")]
    assert pin.user(b.OTHER_USER)["phone_number"] == b.PHONE


@pytest.mark.parametrize(
    "release", [colleague(2, PhoneNumber=b.OTHER_PHONE), b.user_deleted(2, b.OTHER_USER)]
)
def test_a_released_number_goes_to_whoever_waited_even_as_a_dead_letter(sync, pin, release):
    sync.one_by_one(colleague(), b.user())
    sync.retry(2)
    sync.together(release)
    assert (pin.user()["phone_number"], pin.state()["status"]) == (b.PHONE, "Synced")
    assert pin.tickets() == [(b.USER, b.OTHER_USER, "Closed")]


def test_a_user_who_is_deleted_no_longer_waits_for_a_number(sync, pin):
    sync.one_by_one(colleague(), b.user())
    sync.retry(2)
    sync.together(b.user_deleted(2))
    assert (pin.user()["status"], pin.letters()) == ("Archived", [])
    assert pin.tickets() == [(b.USER, b.OTHER_USER, "Closed")]


def test_two_users_swap_numbers(sync, pin, deliver):
    sync.together(b.user(), colleague(PhoneNumber=b.OTHER_PHONE))
    deliver(b.user(2, PhoneNumber=b.OTHER_PHONE), colleague(2))
    assert pin.user()["phone_number"] == b.OTHER_PHONE
    assert pin.user(b.OTHER_USER)["phone_number"] == b.PHONE


def test_a_restored_user_does_not_take_back_a_number_that_has_a_new_owner(sync, pin):
    sync.one_by_one(b.user(), b.user_deleted(2), colleague(), b.user(3))
    assert (pin.user()["status"], pin.history()[-1]) == ("Archived", "waiting")


def test_two_tasks_that_claim_the_same_numbers_at_once_leave_one_owner_each(sync, database):
    numbers = [b.new_phone() for _ in range(30)]
    batches = [{b.new_id(): number for number in order} for order in (numbers, numbers[::-1])]
    sync.store(
        *[b.user(id=key, PhoneNumber=number) for batch in batches for key, number in batch.items()]
    )
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda batch: sync.task("User", *batch), batches))
    sync.retry()  # A claim that met the other's uncommitted one may have been put off.
    assert database.value("SELECT count(*) FROM identity.users") == 30
    assert len(stored.open_entries(database, code="IDENTITY_SYNC_PHONE_CONFLICT")) == 30


def test_other_events_use_no_attempt_of_a_restoring_snapshot_that_waits(sync, pin):
    sync.one_by_one(b.user(), deletion := b.user_deleted(2), colleague(), b.user(3))
    sync.one_by_one(deletion, deletion, deletion)
    assert (pin.letters(), pin.tickets()) == ([], [])


def test_a_user_who_is_set_aside_and_deleted_in_one_task_waits_for_nothing(sync, pin):
    sync.together(colleague())
    sync.together(b.user(), b.user_deleted(2))
    assert (pin.user()["status"], pin.history()) == ("Archived", ["applied", "remembered"])


def test_a_user_who_is_deleted_is_in_no_conflict_with_pins_own_user(sync, pin):
    pin.add_investor(b.PHONE)
    sync.one_by_one(b.user(), b.user_deleted(2))
    assert (pin.user()["status"], pin.letters()) == ("Archived", [])
    assert pin.tickets() == [(b.USER, b.INVESTOR, "Closed")]
