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
from tests.support import plans, stored
from tests.support.inline import record
from tests.support.plans import EMPTIED_ROWS, ROWS, SIZES, WORK, walking_no_table

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("rows", SIZES)
def test_no_hot_query_walks_a_table(sync, pin, database, analyze, rows):
    plans.fill_users(database, rows)
    analyze()
    keys, company = [b.new_id() for _ in range(WORK)], b.new_id()
    pin.add_investor(b.PHONE)

    with walking_no_table(database):
        sync.together(*[b.manager(key, TenantId=company) for key in keys], b.user())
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
    plans.fill_users(database, ROWS)
    plans.fill_set_aside(database, Code.UNKNOWN_ENUM)
    plans.fill_queue(database, "kafka")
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
    plans.fill_users(database, ROWS)
    analyze()

    for effect, about in ((None, None), ("blocked", None), (None, b.USER)):
        with walking_no_table(database):
            listed = journal.changes("2020-01-01", None, effect, about, newest_first=True)
            first = listed.page(None, 1)
            assert first.items[0].effects == ["blocked"]
            listed.page(first.items[0].id)


def test_a_rare_effect_is_found_without_reading_the_common_ones(sync, database, analyze):
    sync.one_by_one(b.tenant(), b.user(), b.user_deleted(2))
    plans.fill_users(database, ROWS)
    plans.fill_journal_with_blocks(database)
    analyze()

    with walking_no_table(database):
        rare = journal.changes(None, None, "roles_revoked", None, newest_first=True)
        assert [each.effects for each in rare.page().items] == [["deleted", "roles_revoked"]]
        assert rare.count() == 1
        assert len(journal.changes(None, None, "blocked", None).page().items) == 100


@pytest.mark.parametrize("source", ["kafka", "import"])
def test_the_sweeper_does_not_walk_a_backlog_that_is_still_queued(database, analyze, source):
    plans.fill_queue(database, source)
    plans.fill_set_aside(database, Code.COMPANY_NOT_FOUND, "1 hour")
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
    plans.fill_queue(database, "import")
    analyze()
    before = plans.count_queue_page_visits(database)

    with transaction() as connection:
        assert count(connection) == ROWS

    assert plans.count_queue_page_visits(database) - before < 2 * plans.count_queue_pages(database)


def test_the_search_for_undecoded_records_does_not_walk_other_dead_letters(sync, database, analyze):
    undecoded = record(b"\0\0\0\0\7avro")
    plans.fill_set_aside(database, Code.INVALID_EVENT)
    sync.together(undecoded)
    analyze()

    with walking_no_table(database), transaction() as connection:
        found = set_aside.lock_undecoded(connection, 0, WORK)

    assert [each.value for each in found.values()] == [undecoded.value]


def test_waking_reads_each_waiting_row_once_however_many_batches_it_takes(database, analyze):
    plans.fill_set_aside(database, Code.COMPANY_NOT_FOUND, "1 hour", waits_for=b.COMPANY)
    analyze()

    with walking_no_table(database, most=2 * ROWS + WORK):
        scheduling.wake([b.COMPANY])

    assert len(stored.due_aggregates(database)) == ROWS


@pytest.mark.parametrize("owner", [NIL, b.USER])
def test_a_task_does_not_walk_the_dead_letters_of_one_aggregate(
    sync, pin, database, analyze, owner
):
    sync.together(record(b"{", key=str(owner)))
    plans.multiply_dead_letter(database)
    analyze()

    with walking_no_table(database):
        sync.store(record(b"[", key=str(owner)), b.user(id=b.OTHER_USER))
        sync.task("User", owner, b.OTHER_USER)

    assert len(pin.letters()) == ROWS + 2


def test_a_task_does_not_walk_the_backlog_of_other_tasks(sync, pin, database, analyze):
    plans.fill_queue(database, "kafka")
    plans.fill_set_aside(database, Code.COMPANY_NOT_FOUND, "-1 minute")
    analyze()
    keys = [b.new_id() for _ in range(WORK)]

    with walking_no_table(database):
        sync.store(
            *[b.user(id=key, PhoneNumber=None) for key in keys[1:]], b.user(id=keys[0], Status="?")
        )
        sync.task("User", *keys)

    assert (pin.history(keys[0]), pin.history(keys[1])) == (["dead"], ["applied"])
