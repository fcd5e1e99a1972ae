"""The connection pool, and the one way to open a transaction."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, cast

import psycopg
from sqlalchemy import Connection, Engine, create_engine, event
from sqlalchemy.exc import DBAPIError

from db import schema
from db.errors import translate
from runtime.errors import Migrating, MissingSetting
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
_SETTINGS = {"timezone": "UTC", "idle_in_transaction_session_timeout": "60s", "jit": "off"}
# A server, a database or a role may have other defaults for these.
_SETTINGS |= {
    "datestyle": "ISO",  # The driver reads no other.
    "standard_conforming_strings": "on",
    "row_security": "off",  # A policy then raises an error, where it would have hidden rows.
    "log_parameter_max_length_on_error": "0",
    "talent_sync.is_sync": "on",  # The triggers that check phone numbers skip our writes.
}
# These keep our parameters out of the server's log. Only a privileged user may set them.
_LOG_SETTINGS = ["log_parameter_max_length", "auto_explain.log_parameter_max_length"]
# A first load has no statistics. The planner then scans a table for each batch of ids, and sorts a
# whole queue to take its head.
_BY_INDEX = {f"enable_{way}": "off" for way in ("seqscan", "hashjoin", "mergejoin")}

# A kept plan may date from when a table was small, so it is kept only this long.
_PLAN_SECONDS = 2

_pools: dict[str, Engine] = {}


def _connection_options(database_url: str) -> dict[str, Any]:
    options = postgres_options(database_url)
    several = "," in options.get("host", "") + options.get("hostaddr", "")
    # Left alone, libpq takes the first server that answers, which may be a standby.
    defaults = _TIMEOUTS | ({"target_session_attrs": "read-write"} if several else {})
    return {**defaults, **options, "prepare_threshold": None, "client_encoding": "utf8"}


def connect(database_url: str | Callable[[], str]) -> Engine:
    """Make a pool. A function is asked for the URL at each new connection, since a password may change.

    psycopg 3 sends values apart from the statement, which PostgreSQL logs when it fails.
    """
    pool = create_engine(
        "postgresql+psycopg://",
        pool_pre_ping=True,
        hide_parameters=True,
        isolation_level="READ COMMITTED",
        use_native_hstore=False,
    )

    @event.listens_for(pool, "do_connect")
    def open_connection(_dialect: object, record: Any, _args: object, given: dict[str, Any]) -> Any:
        url = database_url() if callable(database_url) else database_url
        connection = psycopg.connect(**given | _connection_options(url))
        with connection.transaction():
            record.info["log_settings"] = _allowed_log_settings(connection)
            record.info["is_direct"] = _is_direct(connection)
        return connection

    return pool


def _allowed_log_settings(connection: "psycopg.Connection[Any]") -> dict[str, str]:
    allowed = "current_setting('is_superuser') = 'on'"
    if connection.info.server_version >= 15_00_00:
        allowed = "has_parameter_privilege(name, 'SET')"
    query = f"""
        SELECT name FROM unnest(%s::text[]) name WHERE current_setting(name, true) IS NOT NULL AND {allowed}
    """
    return {name: "0" for (name,) in connection.execute(query, [_LOG_SETTINGS])}


def _is_direct(connection: "psycopg.Connection[Any]") -> bool:
    """Return whether the session is ours alone. A pooler such as PgBouncer makes up a process id."""
    [(server_pid,)] = connection.execute("SELECT pg_backend_pid()")
    return bool(server_pid == connection.info.backend_pid)


def has_news_database() -> bool:
    if (url := NewsDatabase.load().news_database_url) is None:
        return False
    try:
        return url != Database.load().database_url
    except MissingSetting:  # The news role needs no other.
        return True


def _url(news: bool) -> str:
    return (news and NewsDatabase.load().news_database_url) or Database.load().database_url


def _current_url(news: bool) -> str:
    return (news and NewsDatabase.current().news_database_url) or Database.current().database_url


def engine(news: bool = False) -> Engine:
    url = _url(news)
    if url not in _pools:
        _pools[url] = connect(partial(_current_url, news))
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
    any_revision: bool = False,
    reuse_plans: bool = False,
) -> Iterator[Connection]:
    """Open a transaction that commits when the block ends. Only with `scans` may it read whole tables.

    A GIN index needs `bitmaps`. With `one_snapshot`, all its queries see the same moment. Without
    `any_revision`, it raises a WrongSchema unless the database is at this release's revision.
    With `reuse_plans`, its plans ignore the parameters' values, and a direct connection keeps them.
    Its queries must then cast PIN's text columns, or they would fail once PIN has widened one.
    """
    # These cannot wait for the query that sets the others, since that takes a lock and a snapshot.
    first = "SET LOCAL transaction_isolation = 'repeatable read'; " if one_snapshot else ""
    first += f"SET LOCAL lock_timeout = {lock_seconds * 1000:.0f}"
    settings = _SETTINGS | ({} if scans else _BY_INDEX)
    if not (scans or bitmaps):
        settings["enable_bitmapscan"] = "off"
    if reuse_plans:
        settings["plan_cache_mode"] = "force_generic_plan"
    with (
        _translating(),
        nullcontext(on) if on else engine(news).connect() as connection,
        connection.begin() as begun,
    ):
        first += _keep_plans(connection, reuse_plans and connection.info["is_direct"])
        _set_up(connection, first, settings | connection.info["log_settings"], any_revision)
        connection.info["after_commit"] = callbacks = list[Callable[[], object]]()
        yield connection
        if not begun.is_active:  # A dry run has rolled back.
            return
    for callback in callbacks:
        callback()


def _driver(connection: Connection) -> "psycopg.Connection[Any]":
    return cast("psycopg.Connection[Any]", connection.connection.dbapi_connection)


def _keep_plans(connection: Connection, keep: bool) -> str:
    """Turn prepared statements on or off, and return the SQL that drops their plans once they are old."""
    _driver(connection).prepare_threshold = 1 if keep else None
    if not keep or time.monotonic() < connection.info.get("plans_expire", 0):
        return ""
    connection.info["plans_expire"] = time.monotonic() + _PLAN_SECONDS
    return "; DISCARD PLANS"


def _set_up(
    connection: Connection, first: str, settings: dict[str, str], any_revision: bool
) -> None:
    """Apply a new transaction's settings and check the revision, in one round trip."""
    calls = ", ".join(f"set_config('{name}', '{value}', true)" for name, value in settings.items())
    query = calls if any_revision else f"version_num, {calls} FROM {schema.REVISION_TABLE}"
    try:
        results = _driver(connection).execute(f"{first}; SELECT {query}", prepare=False)
    except psycopg.errors.LockNotAvailable:
        raise Migrating("the database is being migrated") from None
    if not any_revision:
        while results.nextset():
            pass
        schema.refuse_other((results.fetchone() or [None])[0])


def after_commit(connection: Connection, callback: Callable[[], object]) -> None:
    """Call `callback` once the transaction has committed, and never if it rolls back."""
    connection.info["after_commit"].append(callback)


@contextmanager
def savepoint(connection: Connection) -> Iterator[None]:
    """If PostgreSQL refuses the block, the transaction goes on without it."""
    earlier = len(callbacks := connection.info["after_commit"])
    try:
        with _translating(), connection.begin_nested():
            yield
    except BaseException:
        del callbacks[earlier:]
        raise


def own_connection(news: bool = False) -> Connection:
    """A new one, outside the pool."""
    with _translating():
        connection = connect(partial(_current_url, news)).connect()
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
