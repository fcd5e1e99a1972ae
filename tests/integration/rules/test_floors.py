"""The relay and `status` start at a floor, which must never pass a row."""

from contextlib import closing

import psycopg
from sqlalchemy import text

from db import floors, outbox, queue
from db.engine import transaction
from db.reports import overview
from tests.support import builders as b
from tests.support.plans import walking_no_table

MESSAGES = """
    INSERT INTO identity.outbox (event_type, key, payload)
    SELECT 'UserBlockedKafkaEvent', :key, '{}' FROM generate_series(1, :count)
"""


def relay():
    """Do the relay's part in the database, and return the keys that it would send."""
    with transaction() as connection:
        rows = outbox.unsent(connection, 10_000)
        outbox.remove(connection, [row.id for row in rows])
        outbox.raise_floor(connection)
    return {row.key for row in rows}


def test_a_message_that_commits_late_is_still_sent(database):
    with database.engine.begin() as slow:
        slow.execute(text(MESSAGES), {"key": b.INVESTOR, "count": 1})
        for _ in range(3):
            database.run(MESSAGES, key=b.USER, count=2 * floors.STEP)
            assert b.USER in relay()

    assert relay() == {b.INVESTOR}


def test_messages_are_still_sent_after_their_sequence_is_set_back(database):
    database.run(MESSAGES, key=b.USER, count=2 * floors.STEP)
    relay()
    database.run("ALTER TABLE identity.outbox ALTER id RESTART")
    database.run(MESSAGES, key=b.INVESTOR, count=1)

    assert relay() | relay() == {b.INVESTOR}


def test_deleted_rows_that_an_open_snapshot_keeps_are_not_read(sync, database):
    with closing(psycopg.connect(database.url)) as dump:
        dump.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        sync.together(*[b.user(id=b.new_id(), PhoneNumber=None) for _ in range(1_000)])
        relay()
        with transaction() as connection:
            queue.raise_floor(connection)

        with walking_no_table(database, most=floors.STEP, clients=2):
            sync.store(b.user())
            sync.task("User", b.USER)
            with transaction() as connection:
                backlog = overview.backlog(connection)
            sent = relay()

    assert (backlog.pending, backlog.outbox, sent) == (0, 2, {b.USER})
