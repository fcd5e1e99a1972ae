"""The connection pool, and the one way to open a transaction."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import psycopg
from sqlalchemy import Connection, Engine, create_engine
from sqlalchemy.exc import DBAPIError

from db.errors import translate
from runtime.errors import MissingSetting
from runtime.settings import Database, NewsDatabase
from runtime.urls import postgres_options

# libpq options that notice a vanished server. The URL's own take precedence.
_TIMEOUTS = {
    "application_name": "talent-sync",
    "connect_timeout": "3",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
}
# A frozen process must not keep its locks, and no query of ours runs long enough to repay JIT.
_SETTINGS = ["timezone = 'UTC'", "idle_in_transaction_session_timeout = '60s'", "jit = off"]
# A first load has no statistics. The planner then scans a table for each batch of ids, and sorts a
# whole queue to take its head.
_BY_INDEX = [f"enable_{way} = off" for way in ("seqscan", "hashjoin", "mergejoin")]

_pools: dict[str, Engine] = {}


def connect(database_url: str) -> Engine:
    """psycopg 3 sends values apart from the statement, which PostgreSQL logs when it fails."""
    options = postgres_options(database_url)
    several = "," in options.get("host", "") + options.get("hostaddr", "")
    # Left alone, libpq takes the first server that answers, which may be a standby.
    defaults = _TIMEOUTS | ({"target_session_attrs": "read-write"} if several else {})
    return create_engine(
        "postgresql+psycopg://",
        # A prepared statement is session state.
        connect_args=defaults | options | {"prepare_threshold": None, "client_encoding": "utf8"},
        pool_pre_ping=True,
        hide_parameters=True,
        isolation_level="READ COMMITTED",
        use_native_hstore=False,
    )


def has_news_database() -> bool:
    if (url := NewsDatabase.load().news_database_url) is None:
        return False
    try:
        return url != Database.load().database_url
    except MissingSetting:  # The news role needs no other.
        return True


def _url(news: bool) -> str:
    return (news and NewsDatabase.load().news_database_url) or Database.load().database_url


def engine(news: bool = False) -> Engine:
    url = _url(news)
    if url not in _pools:
        _pools[url] = connect(url)
    return _pools[url]


def _forget_parent_connections() -> None:
    for pool in _pools.values():
        pool.dispose(close=False)


os.register_at_fork(after_in_child=_forget_parent_connections)


@contextmanager
def transaction(
    on: Connection | None = None,
    *,
    news: bool = False,
    lock_seconds: float = 2,
    scans: bool = False,
    bitmaps: bool = False,
    one_snapshot: bool = False,
) -> Iterator[Connection]:
    """Commits when the block ends. Only with `scans` may the planner read whole tables.

    A GIN index needs `bitmaps`. With `one_snapshot`, all its queries see the same moment.
    """
    settings = [
        *(["transaction_isolation = 'repeatable read'"] if one_snapshot else []),
        *_SETTINGS,
        f"lock_timeout = {lock_seconds * 1000:.0f}",
        *([] if scans else _BY_INDEX),
        *([] if scans or bitmaps else ["enable_bitmapscan = off"]),
    ]
    with (
        _translating(),
        nullcontext(on) if on else engine(news).connect() as connection,
        connection.begin(),
    ):
        connection.exec_driver_sql("; ".join(f"SET LOCAL {each}" for each in settings))
        yield connection


@contextmanager
def savepoint(connection: Connection) -> Iterator[None]:
    """If PostgreSQL refuses the block, the transaction goes on without it."""
    with _translating(), connection.begin_nested():
        yield


def own_connection(news: bool = False) -> Connection:
    """A new one, outside the pool."""
    with _translating():
        connection = connect(_url(news)).connect()
    connection.detach()
    return connection


@contextmanager
def _translating() -> Iterator[None]:
    try:
        yield
    except (DBAPIError, psycopg.Error) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        assert isinstance(cause, psycopg.Error)
        if isinstance(cause, psycopg.errors.ReadOnlySqlTransaction):
            for pool in _pools.values():
                pool.dispose()  # After a failover, it leads to a standby and passes a ping.
        raise translate(cause).with_traceback(error.__traceback__) from None
