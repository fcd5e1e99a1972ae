"""Fills the tables in bulk, and counts what PostgreSQL reads for a piece of work."""

import os
from contextlib import contextmanager

import pytest

from db.engine import engine
from tests.support import builders as b
from tests.support.waiting import wait_for

ROWS = int(os.environ.get("PLAN_TEST_ROWS", 20_000))
WORK = 100
EMPTIED_ROWS = 200  # `analyze` may leave so many deleted rows, which an index still lists.
# The planner misjudges a young table in other ways than a large one.
SIZES = (2_000, ROWS)


_EVENT = "to_json(repeat('x', 400))"  # As wide as a real one: the planner judges by pages.


@pytest.fixture(params=["none", "from when the tables were empty", "from emptied queues", "fresh"])
def analyze(request, database):
    """Give the planner each kind of statistics. Call the result once the tables are filled."""
    tables = "SELECT relid::regclass::text AS name FROM pg_stat_user_tables"
    for table in database.rows(tables):
        database.run(f"ALTER TABLE {table['name']} SET (autovacuum_enabled = off)")
    if "emptied" in request.param:  # Pages with no rows make a table of any size look empty.
        database.run(f"""
            INSERT INTO sync.queue (key, aggregate_type, aggregate_id, urgent, entry, record)
            SELECT gen_random_uuid(), '', gen_random_uuid(), true, '', ''
            FROM generate_series(1, {EMPTIED_ROWS});
            INSERT INTO sync.set_aside (id, key, aggregate_type, aggregate_id, received_at, origin, authority,
                position, state, rank)
            SELECT id, key, '', aggregate_id, now(), '', '', '', '', 0 FROM sync.queue;
            DELETE FROM sync.queue;
            DELETE FROM sync.set_aside
        """)
    if "empt" in request.param:
        database.run("ANALYZE")
    return lambda: request.param == "fresh" and database.run("ANALYZE")


def fill_users(database, rows):
    """Add users, each with a role, a session, a sync state, a finished entry and a sent message."""
    database.run(f"""
        CREATE TEMPORARY TABLE made AS SELECT gen_random_uuid() AS id, n FROM generate_series(1, {rows}) n;
        INSERT INTO sync.history (id, key, aggregate_type, aggregate_id, origin, authority, position, event,
            state, received_at, correlation_id, finished_at, changes)
        SELECT -n, id, 'User', id, 'kafka', 'ordinary', '', {_EVENT}, 'applied', now(), id,
            now() - interval '1 hour' - n * interval '1 second', '{{"effects":["created"]}}' FROM made;
        INSERT INTO sync.aggregates (id, type, state)
        SELECT id, 'User', json_build_object('snapshot', 1, 'version', 1) FROM made;
        INSERT INTO identity.users (id, type, status, phone_number, company_id)
        SELECT id, 'Investor', 'Active', '+1' || n, '{b.COMPANY}' FROM made;
        INSERT INTO identity.role_assignments (user_id, role, scope_type)
        SELECT id, 'a', 'Platform' FROM made;
        INSERT INTO identity.refresh_sessions (user_id, status) SELECT id, 'Active' FROM made;
        INSERT INTO identity.talent_sync_states
            (aggregate_type, external_id, local_id, last_event_id, last_event_at)
        SELECT 'User', id, id, id, now() FROM made;
        INSERT INTO sync.published (event_ids, keys) SELECT ARRAY[id], ARRAY[id] FROM made;
    """)


def fill_journal_with_blocks(database):
    """Turn the entries of `fill_users` into blocks, and copy each into the journal's other table."""
    database.run("""
        UPDATE sync.history SET changes = '{"effects":["blocked"]}' WHERE id < 0;
        INSERT INTO sync.journal (at, aggregate_type, aggregate_id, changes)
        SELECT finished_at, 'User', aggregate_id, changes FROM sync.history WHERE id < 0
    """)


def fill_queue(database, origin):
    """Add events that arrived a minute ago, and that no task has reached."""
    database.run(f"""
        INSERT INTO sync.queue (key, aggregate_type, aggregate_id, urgent, entry, record, received_at, due_at)
        SELECT gen_random_uuid(), 'User', gen_random_uuid(), {origin == "kafka"}, '{{}}',
            CAST(repeat('x', 400) AS bytea), arrived, arrived
        FROM generate_series(1, {ROWS}), (SELECT now() - interval '1 minute') times (arrived)
    """)


def fill_set_aside(database, code, due_in=None, waits_for=None):
    """Add entries that wait for a retry, or dead letters if none is due."""
    statement = f"""
        INSERT INTO sync.set_aside (id, key, aggregate_type, aggregate_id, origin, authority, position, event,
            received_at, due_at, state, code, waits_for, rank)
        SELECT -n, gen_random_uuid(), 'User', gen_random_uuid(), 'kafka', 'ordinary', '', '{{}}', now(),
            now() + CAST(:due_in AS interval), :state, :code, :waits_for, 1
        FROM generate_series(1, {ROWS}) n
    """
    state = "waiting" if due_in else "dead"
    database.run(statement, code=code, waits_for=waits_for, due_in=due_in, state=state)


def multiply_dead_letter(database):
    """Add copies of the one dead letter, all for its aggregate."""
    database.run(f"""
        INSERT INTO sync.set_aside (id, key, aggregate_type, aggregate_id, origin, authority, position, event,
            state, code, error, received_at, rank)
        SELECT -n, gen_random_uuid(), aggregate_type, aggregate_id, origin, authority, position, event,
            state, code, error, received_at, rank
        FROM sync.set_aside, generate_series(1, {ROWS}) n
    """)


def count_queue_pages(database):
    return database.value("SELECT pg_relation_size('sync.queue') / 8192")


def count_queue_page_visits(database):
    _collect_statistics(database)
    return database.value(
        "SELECT heap_blks_hit + heap_blks_read FROM pg_statio_user_tables WHERE relname = 'queue'"
    )


def _collect_statistics(database, clients=1):
    """End our connections, because a server process reports what it has read when it ends."""
    engine().dispose()
    database.engine.dispose()
    connected = """
        SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend'
    """
    wait_for(lambda: database.value(connected) == clients)


def _rows_read(database, clients):
    _collect_statistics(database, clients)
    rows = database.rows("""
        SELECT relname AS name, seq_tup_read AS read FROM pg_stat_user_tables
        UNION ALL SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes
    """)
    return {row["name"]: row["read"] for row in rows}


@contextmanager
def walking_no_table(database, most=15 * WORK, clients=1):
    """Fail if the block reads far more rows from a table or an index than it works on."""
    before = _rows_read(database, clients)
    yield
    read = {name: rows - before[name] for name, rows in _rows_read(database, clients).items()}
    walked = {name: rows for name, rows in read.items() if rows > most}
    assert not walked, walked
