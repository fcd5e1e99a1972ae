"""How much PostgreSQL reads for a piece of work, by its own statistics."""

import os
from contextlib import contextmanager

from db.engine import engine
from tests.support.waiting import wait_for

ROWS = int(os.environ.get("PLAN_TEST_ROWS", 20_000))
WORK = 100
EMPTIED_ROWS = (
    200  # The `analyze` fixture may leave so many deleted rows, which an index still lists.
)
# The planner misjudges a young table in other ways than a large one.
SIZES = (2_000, ROWS)


def collect_statistics(database, clients=1):
    """A server process reports what it has read when it ends."""
    engine().dispose()
    database.engine.dispose()
    connected = """
        SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend'
    """
    wait_for(lambda: database.value(connected) == clients)


def _rows_read(database, clients):
    collect_statistics(database, clients)
    rows = database.rows("""
        SELECT relname AS name, seq_tup_read AS read FROM pg_stat_user_tables
        UNION ALL SELECT indexrelname, idx_tup_read FROM pg_stat_user_indexes
    """)
    return {row["name"]: row["read"] for row in rows}


@contextmanager
def walking_no_table(database, most=15 * WORK, clients=1):
    """Fails if the block reads far more rows from a table or an index than it works on."""
    before = _rows_read(database, clients)
    yield
    read = {name: rows - before[name] for name, rows in _rows_read(database, clients).items()}
    walked = {name: rows for name, rows in read.items() if rows > most}
    assert not walked, walked
