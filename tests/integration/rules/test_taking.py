"""Which locks make a task wait, and which entries two transactions may both have loaded."""

from uuid import UUID

from sqlalchemy import text

from db import entries, queue, set_aside
from db.engine import transaction
from domain import entries as transitions
from tests.support import builders as b
from tests.support import stored
from tests.support.inline import record


def test_a_task_that_misses_the_first_entry_locks_none_of_the_others(sync, database):
    sync.store(b.user(), b.user_blocked(2))

    with database.engine.begin() as first_task, transaction() as second_task:
        first_task.execute(text(stored.LOCK_FIRST_QUEUED))
        taken = queue.try_take(second_task, "User", [UUID(b.USER)], 10)
        free = first_task.execute(text(stored.LOCK_FREE_QUEUED)).all()

    assert (taken.entries, taken.busy, len(free)) == ([], {UUID(b.USER)}, 2)


def test_a_block_does_not_wait_for_a_company_that_the_user_is_not_joining_now(sync, pin, database):
    other = b.new_id()
    pin.add_investor(taken := b.new_phone())
    sync.together(b.tenant(), b.tenant(id=other), b.user(2))
    sync.together(b.user(3, TenantId=other, PhoneNumber=taken))
    sync.store(b.user(1, TenantId=other), b.user_blocked(4))

    with database.engine.begin() as pins_code:
        pins_code.execute(text(f"SELECT FROM identity.companies WHERE id = '{other}' FOR UPDATE"))
        sync.task("User", b.USER)

    assert pin.user(b.USER)["status"] == "Blocked"


def test_a_nameless_letter_that_two_transactions_loaded_is_closed_once(sync, pin, database):
    sync.together(record(b"{"))
    with transaction() as connection:
        [letter] = set_aside.by_ids(connection, [pin.letters()[0]["id"]])

    for outcome in (
        transitions.finish(letter, "skipped", "resent"),
        transitions.discard(letter),
        transitions.replay(letter, letter.event),
    ):
        with transaction() as connection:
            entries.save(connection, {letter.id: outcome}, {})

    assert [each["state"] for each in stored.entries(database, id=letter.id)] == ["skipped"]


def test_a_task_leaves_another_aggregates_entry_that_has_the_same_id(sync, pin, database):
    sync.together(b.tenant(), b.user())
    for event in (b.user_blocked(2), b.tenant_blocked(2)):
        stored.set_queue_sequence(database, 100)
        sync.store(event)

    sync.work()

    assert (pin.user()["status"], pin.company()["status"]) == ("Blocked", "Suspended")


def test_every_table_can_be_changed_under_a_logical_publication(database):
    assert not database.rows("""
        SELECT relname FROM pg_class
        WHERE relkind = 'r' AND relnamespace::regnamespace::text IN ('identity', 'sync', 'ops', 'news')
            AND relreplident <> 'f'
            AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)
    """)
