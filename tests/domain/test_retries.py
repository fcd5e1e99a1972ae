from uuid import UUID

from msgspec.structs import replace

from domain.decide import Entry, SetAside
from domain.events import Code, Event, Obstacle
from domain.verdicts import Retries, verdict
from tests.support.builders import COMPANY

NO_COMPANY = Obstacle(Code.COMPANY_NOT_FOUND, "", retried=True, awaited_id=UUID(COMPANY))
FRESH = Entry(1, Event("Upserted", "User"))
RETRIES = Retries(base_seconds=1, max_seconds=10, attempts=6, jitter=1)


def test_r4_the_wait_doubles_up_to_its_cap_and_then_it_is_a_dead_letter():
    entry, delays = FRESH, []
    while (result := verdict(SetAside(entry, NO_COMPANY), RETRIES, ())).state == "waiting":
        delays.append(result.delay)
        entry = replace(entry, code=result.code, attempts=result.attempts, state="waiting")
    assert delays == [1, 2, 4, 8, 10, 10]
    assert (result.action, result.new_letter) == ("dead_lettered", True)


def test_waiting_for_an_event_that_is_held_up_uses_no_attempt():
    last_try = replace(FRESH, code=Code.COMPANY_NOT_FOUND, attempts=6, state="waiting")
    result = verdict(SetAside(last_try, NO_COMPANY), RETRIES, {UUID(COMPANY)})
    assert (result.state, result.attempts) == ("waiting", 6)
    assert verdict(SetAside(FRESH, NO_COMPANY), RETRIES, {UUID(COMPANY)}).delay == 10


def test_a_new_cause_starts_the_attempts_afresh():
    letter = replace(FRESH, code=Code.INTERNAL, attempts=6, state="dead")
    result = verdict(SetAside(letter, NO_COMPANY), RETRIES, ())
    assert (result.state, result.attempts, result.delay) == ("waiting", 1, 1)


def test_a_letter_that_is_woken_in_vain_is_not_a_new_one():
    letter = replace(FRESH, code=Code.COMPANY_NOT_FOUND, attempts=6, state="dead")
    result = verdict(SetAside(letter, NO_COMPANY), RETRIES, ())
    assert (result.state, result.new_letter) == ("dead", False)
