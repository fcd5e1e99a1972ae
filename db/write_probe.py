"""Tries the sync's writes without its data. What fails here would fail for any event."""

from typing import Any

from psycopg.errors import InsufficientPrivilege
from sqlalchemy import Connection

from db import aggregates, entities, schema
from db.bulk import pin_columns, run
from db.engine import transaction
from db.entities import EntityTable
from db.errors import Refused
from db.setup import checks
from domain.events import AggregateType
from runtime.errors import Outage

SAMPLE_ROWS = 20
PROOF_ROWS = 5  # So many refusals are enough. Other tasks may have locked some of the sample.

_INSERT = "INSERT INTO {table} ({column}) SELECT {column} FROM {table} WHERE false"
_UPDATE = "UPDATE {table} SET {name} = {name} WHERE false"
_DELETE = "DELETE FROM {table} WHERE false"

_WRITES = (
    ("sync.aggregates", "state", (_INSERT, _UPDATE)),
    ("identity.companies", "name", (_INSERT, _UPDATE)),
    ("identity.users", "status", (_INSERT, _UPDATE)),
    ("identity.role_assignments", "revoked_at", (_INSERT, _UPDATE)),
    ("identity.refresh_sessions", "status", (_UPDATE,)),
    ("identity.outbox", "key", (_INSERT,)),
    ("identity.talent_sync_states", "status", (_INSERT, _UPDATE)),
    ("identity.care_tickets", "user_id", (_INSERT, _UPDATE)),
    ("sync.queue", "due_at", (_UPDATE, _DELETE)),
    ("sync.set_aside", "state", (_INSERT, _UPDATE, _DELETE)),
    ("sync.history", "state", (_INSERT,)),
    ("sync.notifications", "body", (_INSERT,)),
    ("sync.losses", "type", (_INSERT, _UPDATE, _DELETE)),
    ("ops.incidents", "kind", (_INSERT, _UPDATE)),
    ("ops.counters", "value", (_INSERT, _UPDATE)),
)


def write_no_rows(connection: Connection) -> None:
    """Run each write on no rows, which fails on a missing privilege, a read-only server or a locked table."""
    for table, column, statements in _WRITES:
        for statement in statements:
            name = pin_columns(connection).quoted(table.partition(".")[2], column)
            run(connection, statement.format(table=table, column=column, name=name))


def raise_if_any_row_would_fail(kind: AggregateType, refusal: Refused, lock_seconds: float) -> None:
    """Raise if PostgreSQL's refusal would strike any row alike, which makes it an outage.

    The SQLSTATE cannot tell, since a trigger or a row policy may raise any for one row. So the writes
    are tried with no rows, and then a few stored rows are written and published as they stand.
    Everything is rolled back.
    """
    with transaction(lock_seconds=lock_seconds) as connection:
        schema.require_current(connection)
        is_denied = refusal.sqlstate == InsufficientPrivilege.sqlstate
        if is_denied and (problem := checks.row_security_problem(connection)):
            raise Outage(f"{problem}: give it BYPASSRLS")
        write_no_rows(connection)
        sample = set(aggregates.sample(connection, kind, SAMPLE_ROWS))
        connection.rollback()
    table: EntityTable[Any] = entities.of_type(kind)
    alike = 0
    while sample and alike < PROOF_ROWS:
        try:
            with transaction(lock_seconds=lock_seconds) as connection:
                locked, _ = table.try_lock(connection, [sample.pop()])
                if rows := list(locked.values()):
                    table.save(connection, [], rows)
                    table.publish(connection, rows)
                    connection.rollback()
                    return
        except Refused as also:
            alike += also.sqlstate == refusal.sqlstate
    if alike > 1:
        raise refusal
