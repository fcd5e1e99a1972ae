"""The hot queries read about as many rows as they work on, however large the tables are."""

import os

import pytest

from admin import exposition
from db.common.engine import engine
from db.common.rows import prefer_indexes
from db.sync import due, outbox
from tasks.prune import prune
from tests.support import builders as b
from tests.support.waiting import wait_for

ROWS = int(os.environ.get("PLAN_TEST_ROWS", 20_000))
WORK = 100


def fill(database):
    """Finished history, stored users, and a queue of each kind whose head is all that is needed."""
    database.run(f"""
        ALTER TABLE sync.inbox SET (autovacuum_enabled = off);
        ALTER TABLE identity.outbox SET (autovacuum_enabled = off);
        CREATE TEMPORARY TABLE made AS SELECT gen_random_uuid() AS id, n FROM generate_series(1, {ROWS}) n;
        INSERT INTO sync.inbox (key, aggregate_type, aggregate_id, source, position, event, state,
            due_at, finished_at)
        SELECT id, 'User', id, 'kafka', '', '{{}}', 'applied', NULL, now() FROM made;
        INSERT INTO sync.aggregates (id, type, snapshot, version) SELECT id, 'User', 1, 1 FROM made;
        INSERT INTO identity.users (id, type, status, phone_number, company_id)
        SELECT id, 'Investor', 'Active', '+1' || n, '{b.COMPANY}' FROM made;
        INSERT INTO identity.role_assignments (user_id, role, scope_type)
        SELECT id, 'a', 'Platform' FROM made;
        INSERT INTO identity.refresh_sessions (user_id, status) SELECT id, 'Active' FROM made;
        INSERT INTO identity.talent_sync_states
            (aggregate_type, external_id, local_id, last_event_id, last_event_at)
        SELECT 'User', id, id, id, now() FROM made;
        INSERT INTO identity.outbox (event_type, key, payload, sent_at)
        SELECT 'UserBlockedKafkaEvent', id, '{{}}', now() FROM made;
    """)


def rows_read(database):
    """A server process reports what it has read when it ends."""
    engine().dispose()
    database.engine.dispose()
    wait_for(
        lambda: (
            database.value(
                "SELECT count(*) FROM pg_stat_activity "
                "WHERE datname = current_database() AND backend_type = 'client backend'"
            )
            == 1
        )
    )
    rows = database.rows("""
        SELECT relname AS name, seq_tup_read AS read FROM pg_stat_user_tables
        UNION ALL SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes
    """)
    return {row["name"]: row["read"] for row in rows}


@pytest.mark.parametrize("statistics", ["none", "from when the tables were empty", "fresh"])
def test_no_hot_query_walks_a_large_table(sync, pin, database, statistics):
    if "empty" in statistics:
        database.run("ANALYZE")
    fill(database)
    if statistics == "fresh":
        database.run("ANALYZE")
    keys, company = [b.new_id() for _ in range(WORK)], b.new_id()
    pin.add_investor(b.PHONE)
    before = rows_read(database)

    sync.together(
        *[b.user(id=key, TenantId=company, PhoneNumber=b.new_phone()) for key in keys], b.user()
    )
    sync.together(b.tenant(id=company), *[b.user_blocked(2, key) for key in keys])
    with engine().begin() as connection:
        prefer_indexes(connection)
        outbox.mark_sent(connection, [row.id for row in outbox.unsent(connection, WORK)])
        due.reclaim(connection, False, 8, WORK)
    prune.run()
    exposition.render()

    after = rows_read(database)
    assert pin.user(keys[0])["status"] == "Blocked"
    assert {
        name: after[name] - before[name] for name in after if after[name] - before[name] > 50 * WORK
    } == {}
