"""The hot queries read about as many rows as they work on, however large the tables are."""

import pytest

from admin import prometheus
from admin.actions import journal, people
from db import outbox, queue, set_aside
from db.engine import transaction
from db.reports import entries, overview
from db.reports.search import NEWEST_ENTRIES
from domain.events import NIL, Code
from tasks import periodic, scheduling
from tests.support import builders as b
from tests.support.inline import record
from tests.support.plans import (
    EMPTIED_ROWS,
    ROWS,
    SIZES,
    WORK,
    collect_statistics,
    walking_no_table,
)

pytestmark = pytest.mark.slow

EVENT = "to_json(repeat('x', 400))"  # As wide as a real one: the planner judges by pages.


def fill(database, rows):
    """Finished history, stored users, and a queue of each kind whose head is all that is needed."""
    database.run(f"""
        CREATE TEMPORARY TABLE made AS SELECT gen_random_uuid() AS id, n FROM generate_series(1, {rows}) n;
        INSERT INTO sync.history (id, key, aggregate_type, aggregate_id, origin, authority, position, event,
            state, received_at, correlation_id, finished_at, changes)
        SELECT -n, id, 'User', id, 'kafka', 'ordinary', '', {EVENT}, 'applied', now(), id,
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


@pytest.mark.parametrize("rows", SIZES)
def test_no_hot_query_walks_a_table(sync, pin, database, analyze, rows):
    fill(database, rows)
    analyze()
    keys, company = [b.new_id() for _ in range(WORK)], b.new_id()
    pin.add_investor(b.PHONE)

    with walking_no_table(database):
        sync.together(
            *[b.user(id=key, TenantId=company, PhoneNumber=b.new_phone()) for key in keys], b.user()
        )
        sync.together(b.tenant(id=company), *[b.user_blocked(2, key) for key in keys])
        with transaction() as connection:
            outbox.remove(connection, [row.id for row in outbox.unsent(connection, WORK)])
            outbox.raise_floor(connection)
            queue.reclaim(connection, True, 8, WORK)
            queue.raise_floor(connection)
        prometheus.render()
        periodic.watch()
    with walking_no_table(database, most=3 * periodic.PRUNE_BATCH_SIZE):
        periodic.prune()

    assert pin.user(keys[0])["status"] == "Blocked"


def test_no_search_walks_a_table(sync, database, analyze):
    sync.together(b.tenant(), event := b.user())
    fill(database, ROWS)
    fill_set_aside(database, Code.UNKNOWN_ENUM)
    fill_queue(database, "kafka")
    database.run(f"""
        UPDATE identity.users SET email = id || '@example.com', company_id = NULL WHERE type = 'Investor';
        INSERT INTO identity.companies (id, type, name, slug, status, inn)
        SELECT gen_random_uuid(), 'Agency', 'ООО Дом ' || n, n, 'Active', n FROM generate_series(1, {ROWS}) n
    """)
    analyze()
    queries = (b.USER, b.PHONE, "Sample.Manager@example.com", "квартал", "0274000001", "req-42")

    for query in (*queries, event["EventId"]):
        with walking_no_table(database, most=2 * NEWEST_ENTRIES + EMPTIED_ROWS + WORK):
            assert people.find(query).items


def test_no_page_of_the_journal_walks_the_history(sync, database, analyze):
    sync.one_by_one(b.tenant(), b.user(), b.user_blocked(2))
    fill(database, ROWS)
    analyze()

    for effect, about in ((None, None), ("blocked", None), (None, b.USER)):
        with walking_no_table(database):
            listed = journal.changes("2020-01-01", None, effect, about, newest_first=True)
            first = listed.page(None, 1)
            assert first.items[0].effects == ["blocked"]
            listed.page(first.items[0].id)


def test_a_rare_effect_is_found_without_reading_the_common_ones(sync, database, analyze):
    sync.one_by_one(b.tenant(), b.user(), b.user_deleted(2))
    fill(database, ROWS)
    database.run("""
        UPDATE sync.history SET changes = '{"effects":["blocked"]}' WHERE id < 0;
        INSERT INTO sync.journal (at, aggregate_type, aggregate_id, changes)
        SELECT finished_at, 'User', aggregate_id, changes FROM sync.history WHERE id < 0
    """)
    analyze()

    with walking_no_table(database):
        rare = journal.changes(None, None, "roles_revoked", None, newest_first=True)
        assert [each.effects for each in rare.page().items] == [["deleted", "roles_revoked"]]
        assert rare.count() == 1
        assert len(journal.changes(None, None, "blocked", None).page().items) == 100


@pytest.mark.parametrize("source", ["kafka", "import"])
def test_the_sweeper_does_not_walk_a_backlog_that_is_still_queued(database, analyze, source):
    fill_queue(database, source)
    fill_set_aside(database, Code.COMPANY_NOT_FOUND, "1 hour")
    analyze()

    with walking_no_table(database), transaction() as connection:
        assert queue.reclaim(connection, source != "import", 120, WORK) == []
        assert queue.reclaim(connection, source == "import", 8, WORK) == []
        assert set_aside.reclaim(connection, 8, WORK) == []


@pytest.mark.parametrize(
    "count",
    [lambda connection: overview.backlog(connection).pending, entries.count_unfinished_imports],
)
def test_counting_a_backlog_visits_its_pages_in_order(database, analyze, count):
    """In any other order, each row costs a page, and a large backlog empties the server's cache."""
    visits = """
        SELECT heap_blks_hit + heap_blks_read FROM pg_statio_user_tables WHERE relname = 'queue'
    """
    fill_queue(database, "import")
    analyze()
    collect_statistics(database)
    before = database.value(visits)

    with transaction() as connection:
        assert count(connection) == ROWS

    collect_statistics(database)
    assert database.value(visits) - before < 2 * database.value(
        "SELECT pg_relation_size('sync.queue') / 8192"
    )


def test_the_search_for_undecoded_records_does_not_walk_other_dead_letters(sync, database, analyze):
    undecoded = record(b"\0\0\0\0\7avro")
    fill_set_aside(database, Code.INVALID_EVENT)
    sync.together(undecoded)
    analyze()

    with walking_no_table(database), transaction() as connection:
        found = set_aside.lock_undecoded(connection, 0, WORK)

    assert [each.value for each in found.values()] == [undecoded.value]


def test_waking_reads_each_waiting_row_once_however_many_batches_it_takes(database, analyze):
    fill_set_aside(database, Code.COMPANY_NOT_FOUND, "1 hour", waits_for=b.COMPANY)
    analyze()

    with walking_no_table(database, most=2 * ROWS + WORK):
        scheduling.wake([b.COMPANY])

    assert database.value("SELECT count(*) FROM sync.set_aside WHERE due_at <= now()") == ROWS


@pytest.mark.parametrize("owner", [NIL, b.USER])
def test_a_task_does_not_walk_the_dead_letters_of_one_aggregate(
    sync, pin, database, analyze, owner
):
    sync.together(record(b"{", key=str(owner)))
    database.run(f"""
        INSERT INTO sync.set_aside (id, key, aggregate_type, aggregate_id, origin, authority, position, event,
            state, code, error, received_at, rank)
        SELECT -n, gen_random_uuid(), aggregate_type, aggregate_id, origin, authority, position, event,
            state, code, error, received_at, rank
        FROM sync.set_aside, generate_series(1, {ROWS}) n
    """)
    analyze()

    with walking_no_table(database):
        sync.store(record(b"[", key=str(owner)), b.user(id=b.OTHER_USER))
        sync.task("User", owner, b.OTHER_USER)

    assert len(pin.letters()) == ROWS + 2


def test_a_task_does_not_walk_the_backlog_of_other_tasks(sync, pin, database, analyze):
    fill_queue(database, "kafka")
    fill_set_aside(database, Code.COMPANY_NOT_FOUND, "-1 minute")
    analyze()
    keys = [b.new_id() for _ in range(WORK)]

    with walking_no_table(database):
        sync.store(
            *[b.user(id=key, PhoneNumber=None) for key in keys[1:]], b.user(id=keys[0], Status="?")
        )
        sync.task("User", *keys)

    assert (pin.history(keys[0]), pin.history(keys[1])) == (["dead"], ["applied"])
