"""When an entry is tried again, and when it becomes a dead letter."""

import dataclasses
from datetime import UTC, datetime
from uuid import UUID

from msgspec.structs import replace

from domain.entries import Entry, Retries, replay, set_aside
from domain.events import Code, Event, Obstacle
from tasks.sync.task import put_off_seconds
from tests.support.builders import COMPANY

NO_COMPANY = Obstacle(Code.COMPANY_NOT_FOUND, "", is_retryable=True, awaited_id=UUID(COMPANY))
FRESH = Entry(Event("Upserted", "User"))
RETRIES = Retries(base_seconds=1, max_seconds=10, attempts=6, jitter=1)
LETTER = replace(
    FRESH, code=Code.COMPANY_NOT_FOUND, attempts=6, state="dead", dead_at=datetime.now(UTC)
)


def tried(entry, retries=RETRIES):
    return set_aside(entry, NO_COMPANY, None, retries)


def test_r4_the_wait_doubles_up_to_its_cap_and_then_it_is_a_dead_letter():
    entry, delays = FRESH, []
    while (result := tried(entry)).entry.state == "waiting":
        delays.append(result.delay)
        entry = result.entry
    assert delays == [1, 2, 4, 8, 10, 10]
    assert (result.action, result.is_new_dead_letter) == ("dead_lettered", True)


def test_waiting_for_an_event_that_is_delayed_by_us_uses_no_attempt():
    delayed_by_us = dataclasses.replace(RETRIES, delayed_by_us={UUID(COMPANY)})
    entry = tried(replace(LETTER, state="waiting"), delayed_by_us).entry
    assert (entry.state, entry.attempts) == ("waiting", 6)
    assert tried(FRESH, delayed_by_us).delay == 10


def test_a_new_cause_starts_the_attempts_afresh():
    result = tried(replace(LETTER, code=Code.INTERNAL))
    assert (result.entry.state, result.entry.attempts, result.delay) == ("waiting", 1, 1)


def test_a_replay_starts_the_attempts_afresh():
    result = tried(replay(LETTER, LETTER.event).entry)
    assert (result.entry.state, result.entry.attempts, result.delay) == ("waiting", 1, 1)


def test_a_letter_that_is_woken_in_vain_is_not_a_new_one():
    result = tried(LETTER)
    assert (result.entry.state, result.is_new_dead_letter) == ("dead", False)


def test_a_locked_aggregate_is_tried_again_soon_and_then_every_four_seconds():
    assert [put_off_seconds(times) for times in (0, 1, 7, 100_000)] == [0.05, 0.1, 4, 4]
