"""What work costs PostgreSQL while a long transaction, such as `pg_dump`, keeps every dead row."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

import psycopg

from bench import workloads
from bench.systems import Figures, Product, Released, running
from bench.workloads import COMPANIES
from devstack.postgres import Postgres
from devstack.stack import Stack

CREATIONS, UPDATES = 60_000, 40_000  # These pass under the snapshot.
EARLIER_USERS = 2_000
SAMPLES = 15
TAIL_SECONDS = 0.1  # The relay still has work to do after Kafka has the messages.
REST_SECONDS = 3
IDLE_SECONDS = 5

_COUNT_BUFFERS = (
    "--shared_preload_libraries=pg_stat_statements",
    "--pg_stat_statements.track_planning=on",  # The planner may walk dead index entries too.
)
_BUFFERS = """
    SELECT coalesce(sum(shared_blks_hit + shared_blks_read), 0)::bigint FROM pg_stat_statements(false)
    WHERE dbid <> (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def open_snapshot(stack: Stack) -> Figures:
    return _measure(stack, Product)


def released_open_snapshot(stack: Stack) -> Figures:
    return _measure(stack, Released)


def _measure(stack: Stack, kind: type[Product]) -> Figures:
    """Count buffers as they usually are, and after 100,000 events under an open snapshot."""
    with _counting_server(stack) as (server, buffers), running(stack, kind, server) as system:
        numbers = count(CREATIONS)  # For the users who are not in the backlog.
        system.add_companies()
        system.send(workloads.user(next(numbers)) for _ in range(EARLIER_USERS))
        system.get("/healthz")
        system.wait_for_messages(COMPANIES + 2 * EARLIER_USERS)
        usual = _costs(system, buffers, numbers)
        with _snapshot_like_pg_dump(system.db.url):
            messages = system.published() + 2 * CREATIONS + UPDATES
            system.send(workloads.backlog(CREATIONS, UPDATES))
            system.wait_for_messages(messages)
            after = _costs(system, buffers, numbers)
        users = next(numbers)
        system.check(users, UPDATES, COMPANIES + 2 * users + UPDATES)
    return {f"{name}_usual": cost for name, cost in usual.items()} | {
        f"{name}_after": cost for name, cost in after.items()
    }


def _costs(system: Product, buffers: Callable[[], int], numbers: Iterator[int]) -> Figures:
    """Return the buffers of one event, of `status`, of `/metrics` and of an idle second.

    Periodic tasks fall into few of the short samples, so a median leaves them out.
    """

    def cost(action: Callable[[], object]) -> int:
        before = buffers()
        action()
        return buffers() - before

    def send_one_event() -> None:
        messages = system.published() + 2
        system.send([workloads.user(next(numbers))])
        system.wait_for_messages(messages)
        time.sleep(TAIL_SECONDS)

    time.sleep(REST_SECONDS)
    idle = cost(lambda: time.sleep(IDLE_SECONDS)) / IDLE_SECONDS
    actions = {
        "event": send_one_event,
        "status": lambda: system.get("/api/v1/status"),
        "metrics": lambda: system.get("/metrics"),
    }
    return {"idle": idle} | {
        name: statistics.median(cost(action) for _ in range(SAMPLES))
        for name, action in actions.items()
    }


@contextmanager
def _counting_server(stack: Stack) -> Iterator[tuple[Postgres, Callable[[], int]]]:
    """Run a PostgreSQL that counts buffers. It is a second one, since counting slows it down."""
    server = Postgres(Path(mkdtemp(dir=stack.folder)), settings=_COUNT_BUFFERS).start()
    try:
        with psycopg.connect(server.url(), autocommit=True) as connection:
            connection.execute("CREATE EXTENSION pg_stat_statements")
            yield server, lambda: connection.execute(_BUFFERS).fetchone()[0]
    finally:
        server.stop()


@contextmanager
def _snapshot_like_pg_dump(url: str) -> Iterator[None]:
    """Hold a REPEATABLE READ snapshot, and a reader's lock on every table."""
    with psycopg.connect(url) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        query = "SELECT string_agg(relid::regclass::text, ', ') FROM pg_stat_user_tables"
        [tables] = connection.execute(query).fetchone()
        connection.execute(f"LOCK TABLE {tables} IN ACCESS SHARE MODE")
        yield
