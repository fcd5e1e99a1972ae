"""The connection pool, and what a database error means."""

import os
from functools import cache
from typing import Any

import psycopg2
from sqlalchemy import Engine, create_engine, event, make_url
from sqlalchemy.exc import DBAPIError

from runtime.errors import Failure, NotMigrated, Outage
from runtime.logs import describe
from runtime.settings import Database

# libpq options that notice a vanished server. The URL's own take precedence.
_TIMEOUTS = {
    "application_name": "talent-sync",
    "connect_timeout": "3",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
}

# SQLSTATE classes that no row can cause: connection, transaction state, authorization, catalog,
# access rule, resources, operator intervention and system error.
_SERVER_STATES = ("08", "25", "28", "3D", "42", "53", "57", "58")
_MISSING_SCHEMA_STATES = ("3F000", "42P01")


def connect(database_url: str) -> Engine:
    url = make_url(database_url).set(drivername="postgresql+psycopg2")
    pool = create_engine(
        url.set(query={**_TIMEOUTS, **url.query}),
        pool_pre_ping=True,
        hide_parameters=True,
        isolation_level="READ COMMITTED",
        client_encoding="utf8",
        use_native_hstore=False,
    )
    event.listen(pool, "connect", _configure_session)
    return pool


def _configure_session(connection: Any, _record: object) -> None:
    # A frozen process must not keep its locks, and no query of ours runs long enough to repay JIT.
    connection.cursor().execute(
        "SET timezone = 'UTC'; SET jit = off; SET idle_in_transaction_session_timeout = '60s'"
    )
    connection.commit()


@cache
def engine() -> Engine:
    return connect(Database.load().database_url)


def _forget_parent_connections() -> None:
    if engine.cache_info().currsize:
        engine().dispose(close=False)


os.register_at_fork(after_in_child=_forget_parent_connections)


def as_failure(error: Exception) -> Failure:
    """Any error in words that are safe to show. It is an `Outage` if no event is to blame."""
    if isinstance(error, Failure):
        return error
    cause = error.orig if isinstance(error, DBAPIError) else error
    if not isinstance(cause, psycopg2.Error):
        return Failure(f"unexpected {describe(error)}")
    state = cause.pgcode
    if state in _MISSING_SCHEMA_STATES:
        return NotMigrated()
    if state is None and isinstance(cause, psycopg2.OperationalError | psycopg2.InterfaceError):
        return Outage(f"PostgreSQL is unavailable: {' '.join(str(cause).split())}")
    if state is None:
        lost = isinstance(error, DBAPIError) and error.connection_invalidated
        return Outage("PostgreSQL is unavailable") if lost else Failure(describe(cause))
    if state.startswith(_SERVER_STATES):
        return Outage(f"PostgreSQL is unavailable: {cause.diag.message_primary}")
    # The message of a data error quotes the row, so only names are taken from it.
    name = cause.diag.constraint_name or cause.diag.column_name
    return Failure(f"PostgreSQL raised {type(cause).__name__}" + (f" on {name}" if name else ""))
