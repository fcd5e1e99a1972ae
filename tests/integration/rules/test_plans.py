"""The hot queries read about as many rows as they work on, however large the tables are."""

import pytest

from admin import prometheus
from admin.actions import searching
from db import inbox, outbox
from db.engine import transaction
from db.reports import imports, overview
from db.reports.search import NEWEST_ENTRIES
from domain.events import NIL, Code
from tasks import periodic, scheduling
from tests.support import builders as b
from tests.support.inline import record
from tests.support.plans import ROWS, SIZES, WORK, collect_statistics, walking_no_table

pytestmark = pytest.mark.slow

EVENT = "to_json(repeat('x', 400))"  # As wide as a real one: the planner judges by pages.


def fill(database, rows):
    """Finished history, stored users, and a queue of each kind whose head is all that is needed."""
    database.run(f"""
        CREATE TEMPORARY TABLE made AS SELECT gen_random_uuid() AS id, n FROM generate_series(1, {rows}) n;
        INSERT INTO sync.history (id, key, aggregate_type, aggregate_id, source, position, event, state,
            repeat)
        SELECT -n, id, 'User', id, 'kafka', '', {EVENT}, 'applied', false FROM made;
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


def fill_backlog(database, source, due_in="-1 minute", state="pending", code=None, waits_for=None):
    """By default, work that fell due a minute ago and that no task has reached."""
    statement = f"""
        INSERT INTO sync.inbox (key, aggregate_type, aggregate_id, source, position, event, due_at,
            state, code, waits_for, repeat, urgent)
        SELECT gen_random_uuid(), 'User', gen_random_uuid(), '{source}', '', '{{}}',
            now() + '{due_in}', '{state}', :code, :waits_for, false, {(source, state) == ("kafka", "pending")}
        FROM generate_series(1, {ROWS})
    """
    database.run(statement, code=code, waits_for=waits_for)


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
            outbox.mark_sent(connection, [row.id for row in outbox.unsent(connection, WORK)])
            inbox.reclaim(connection, True, 8, WORK)
        prometheus.render()
    with walking_no_table(database, most=3 * periodic.PRUNE_BATCH_SIZE):
        periodic.prune()

    assert pin.user(keys[0])["status"] == "Blocked"


def test_no_search_walks_a_table(sync, database, analyze):
    sync.together(b.tenant(), event := b.user())
    fill(database, ROWS)
    fill_backlog(database, "kafka", state="dead", code=Code.UNKNOWN_ENUM)
    database.run(f"""
        UPDATE identity.users SET email = id || '@example.com', company_id = NULL WHERE type = 'Investor';
        UPDATE sync.history SET event = json_build_object('correlation_id', id) WHERE id < 0;
        INSERT INTO identity.companies (id, type, name, slug, status, inn)
        SELECT gen_random_uuid(), 'Agency', 'ООО Дом ' || n, n, 'Active', n FROM generate_series(1, {ROWS}) n
    """)
    analyze()
    queries = (b.USER, b.PHONE, "Sample.Manager@example.com", "квартал", "0274000001", "req-42")

    for query in (*queries, event["EventId"]):
        with walking_no_table(database, most=2 * NEWEST_ENTRIES + WORK):
            assert searching.find(query).items


@pytest.mark.parametrize("source", ["kafka", "import"])
def test_the_sweeper_does_not_walk_a_backlog_that_is_still_queued(database, analyze, source):
    fill_backlog(database, source)
    analyze()

    with walking_no_table(database), transaction() as connection:
        assert inbox.reclaim(connection, source != "import", 120, WORK) == []
        assert inbox.reclaim(connection, source == "import", 8, WORK) == []


@pytest.mark.parametrize(
    "count", [lambda connection: overview.backlog(connection).pending, imports.unfinished]
)
def test_counting_a_backlog_visits_its_pages_in_order(database, analyze, count):
    """In any other order, each row costs a page, and a large backlog empties the server's cache."""
    visits = """
        SELECT heap_blks_hit + heap_blks_read FROM pg_statio_user_tables WHERE relname = 'inbox'
    """
    fill_backlog(database, "import")
    analyze()
    collect_statistics(database)
    before = database.value(visits)

    with transaction() as connection:
        assert count(connection) == ROWS

    collect_statistics(database)
    assert database.value(visits) - before < 2 * database.value(
        "SELECT pg_relation_size('sync.inbox') / 8192"
    )


def test_the_search_for_undecoded_records_does_not_walk_other_dead_letters(sync, database, analyze):
    undecoded = record(b"\0\0\0\0\7avro")
    fill_backlog(database, "kafka", state="dead", code=Code.INVALID_EVENT)
    database.run("UPDATE sync.inbox SET due_at = NULL")
    sync.together(undecoded)
    analyze()

    with walking_no_table(database), transaction() as connection:
        found = inbox.lock_undecoded(connection, 0, WORK)

    assert [each.value for each in found.values()] == [undecoded.value]


def test_waking_reads_each_waiting_row_once_however_many_batches_it_takes(database, analyze):
    fill_backlog(
        database,
        "kafka",
        "1 hour",
        state="waiting",
        code=Code.COMPANY_NOT_FOUND,
        waits_for=b.COMPANY,
    )
    analyze()

    with walking_no_table(database, most=2 * ROWS + WORK):
        scheduling.wake([b.COMPANY])

    assert database.value("SELECT count(*) FROM sync.inbox WHERE due_at <= now()") == ROWS


@pytest.mark.parametrize("owner", [NIL, b.USER])
def test_a_task_does_not_walk_the_dead_letters_of_one_aggregate(
    sync, pin, database, analyze, owner
):
    sync.together(record(b"{", key=str(owner)))
    database.run(f"""
        INSERT INTO sync.inbox (key, aggregate_type, aggregate_id, source, position, event, state, code,
            error, repeat, urgent, due_at)
        SELECT gen_random_uuid(), aggregate_type, aggregate_id, source, position, event, state, code,
            error, repeat, urgent, due_at
        FROM sync.inbox, generate_series(1, {ROWS})
    """)
    analyze()

    with walking_no_table(database):
        sync.store(record(b"[", key=str(owner)), b.user(id=b.OTHER_USER))
        sync.task("User", owner, b.OTHER_USER)

    assert len(pin.letters()) == ROWS + 2


def test_a_task_does_not_walk_the_backlog_of_other_tasks(sync, pin, database, analyze):
    fill_backlog(database, "kafka")
    analyze()
    keys = [b.new_id() for _ in range(WORK)]

    with walking_no_table(database):
        sync.store(
            *[b.user(id=key, PhoneNumber=None) for key in keys[1:]], b.user(id=keys[0], Status="?")
        )
        sync.task("User", *keys)

    assert (pin.history(keys[0]), pin.history(keys[1])) == (["dead"], ["applied"])
