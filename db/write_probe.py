"""The sync's writes without its data. What fails here would fail for any event."""

from sqlalchemy import Connection

from db.bulk import run

_INSERT = "INSERT INTO {table} ({column}) SELECT {column} FROM {table} WHERE false"
_UPDATE = "UPDATE {table} SET {column} = {column} WHERE false"
_DELETE = "DELETE FROM {table} WHERE false"

_WRITES = (
    ("sync.aggregates", "size", (_UPDATE,)),
    ("identity.companies", "name", (_INSERT, _UPDATE)),
    ("identity.users", "status", (_INSERT, _UPDATE)),
    ("identity.role_assignments", "revoked_at", (_INSERT, _UPDATE)),
    ("identity.refresh_sessions", "status", (_UPDATE,)),
    ("identity.outbox", "key", (_INSERT,)),
    ("identity.talent_sync_states", "status", (_INSERT, _UPDATE)),
    ("identity.care_tickets", "user_id", (_INSERT, _UPDATE)),
    ("sync.inbox", "state", (_UPDATE, _DELETE)),
    ("sync.history", "state", (_INSERT,)),
    ("sync.notifications", "body", (_INSERT,)),
    ("sync.losses", "type", (_INSERT, _UPDATE, _DELETE)),
    ("ops.incidents", "kind", (_INSERT, _UPDATE)),
    ("ops.counters", "value", (_INSERT, _UPDATE)),
)


def write_no_rows(connection: Connection) -> None:
    """Meets a missing privilege, a read-only server or a locked table. Roll it back."""
    for table, column, statements in _WRITES:
        for statement in statements:
            run(connection, statement.format(table=table, column=column))
