"""A row that PostgreSQL refuses, or that PIN keeps locked, delays only its own aggregate."""

from uuid import UUID

import pytest
from sqlalchemy import text

from db.errors import Refused
from tests.support import builders as b


def test_an_unexpected_error_ends_one_aggregate_as_internal_and_the_others_apply(
    sync, pin, database
):
    keys = [b.new_id() for _ in range(9)]
    database.run(f"ALTER TABLE identity.users ADD CONSTRAINT trap CHECK (id <> '{keys[5]}')")
    sync.together(*[b.user(id=key, PhoneNumber=None) for key in keys])
    histories = [pin.history(key) for key in keys]
    assert histories == [["applied"]] * 5 + [["waiting"]] + [["applied"]] * 3
    sync.retry(2)
    error = pin.state(keys[5])["last_error"]
    assert error == "IDENTITY_SYNC_INTERNAL: PostgreSQL raised CheckViolation on trap"


def test_a_snapshot_that_fails_unexpectedly_still_blocks_and_holds_up_no_later_event(
    sync, pin, database
):
    sync.together(b.user())
    database.run("ALTER TABLE identity.users ADD CHECK (email IS NOT NULL)")
    sync.together(b.user(2, Email=None, Status="Blocked"))
    assert pin.user()["status"] == "Blocked"
    sync.together(b.user(3, Email=None), b.user_deleted(4))
    assert pin.history() == ["applied", "superseded", "waiting", "applied"]


def test_a_row_that_pin_keeps_locked_holds_up_only_its_own_events_and_uses_no_attempt(
    sync, pin, database
):
    sync.together(b.user())
    sync.store(b.user_blocked(2), b.user_unblocked(3), b.user(id=b.OTHER_USER, PhoneNumber=None))
    with database.engine.begin() as other_code:
        other_code.execute(text("UPDATE identity.users SET status = 'Active'"))
        commits = sync.task("User", b.USER, b.OTHER_USER)
    assert [commit.put_off for commit in commits] == [{UUID(b.USER)}]
    assert pin.history() == ["applied", "pending", "pending"]
    assert pin.history(b.OTHER_USER) == ["applied"]
    sync.retry()
    assert (pin.history(), pin.user()["status"]) == (["applied"] * 3, "Active")


def test_a_refusal_of_every_outbox_row_is_an_outage_and_uses_no_attempt(sync, pin, database):
    sync.together(b.user(), b.user(id=b.OTHER_USER, PhoneNumber=None))
    database.run("ALTER TABLE identity.outbox ADD CHECK (false) NOT VALID")
    with pytest.raises(Refused):
        sync.together(b.user_blocked(2))
    assert pin.history() == ["applied", "pending"]


def test_a_block_that_could_not_be_written_is_not_lost_when_a_set_aside_snapshot_supersedes_it(
    sync, pin, database
):
    sync.together(b.user())
    database.run("ALTER TABLE identity.users ADD CONSTRAINT trap CHECK (status <> 'Blocked')")
    sync.together(b.user(2, Status="Blocked"))
    database.run("ALTER TABLE identity.users DROP CONSTRAINT trap")
    sync.together(b.user(3, Status="Frozen"))
    assert (pin.history(), pin.user()["status"]) == (["applied", "superseded", "dead"], "Blocked")
