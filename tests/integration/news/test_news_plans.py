"""Writing and reading replicas costs the same, however many are stored."""

from uuid import uuid4

import pytest

from db.engine import engine
from talent_sync_client.news import Post, signatures
from tests.support import news_messages as messages
from tests.support.plans import ROWS, SIZES, WORK, walking_no_table

pytestmark = pytest.mark.slow


def fill(database, rows):
    database.run(f"""
        INSERT INTO news.author_replicas (id, display_name, type, status, source_version, synced_at)
        SELECT gen_random_uuid(), '', 'Investor', 'Active', 1, now() FROM generate_series(1, {rows});
        INSERT INTO news.company_replicas (id, name, type, status, source_version, synced_at)
        SELECT id, '', 'Agency', 'Active', 1, now() FROM news.author_replicas;
        INSERT INTO news.seen_messages (id) SELECT id FROM news.author_replicas;
    """)


@pytest.mark.parametrize("rows", SIZES)
def test_a_batch_walks_no_table(news, database, analyze, rows):
    fill(database, rows)
    analyze()
    ids = [uuid4() for _ in range(WORK)]

    with walking_no_table(database):
        for version in (1, 2):
            news.receive(
                *[make(version, id) for id in ids for make in (messages.user, messages.company)]
            )

    assert news.author(ids[0])["source_version"] == 2


def test_signing_a_feed_walks_no_large_table(database, analyze):
    """Signing runs in the caller's transaction, where the planner is free to scan a small table."""
    fill(database, max(ROWS, 60_000))
    analyze()

    with walking_no_table(database), engine().begin() as connection:
        signed = signatures(connection, [Post(uuid4(), uuid4()) for _ in range(WORK)])

    assert len(signed) == WORK
