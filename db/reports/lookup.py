"""Reading all that is known of an aggregate. Nothing here takes a lock."""

from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection

from db.bulk import load, run
from db.reports.overview import AWAITING_SNAPSHOT
from domain.changes import Changes
from domain.events import NIL, AggregateType, Code, Event
from domain.sync_state import SyncStatus

MOST_EVENTS = 200


@dataclass(frozen=True)
class SyncStateRow:
    id: UUID
    aggregate_type: AggregateType
    external_id: UUID
    local_id: UUID
    last_applied_version: int
    last_event_id: UUID
    last_event_at: datetime
    status: SyncStatus
    last_error: str | None
    created_at: datetime
    updated_at: datetime


@dataclass(frozen=True)
class Ticket:
    id: UUID
    user_id: UUID
    holder_user_id: UUID
    status: str
    created_at: datetime
    closed_at: datetime | None


@dataclass(frozen=True)
class Awaiting:
    """Only a status event has come, with this Version."""

    aggregate_type: AggregateType
    id: UUID
    version: int
    occurred_at: datetime


class EntryState(Struct, frozen=True):
    """An entry, open or finished, without its event."""

    id: int
    aggregate_type: AggregateType
    aggregate_id: UUID
    source: str
    position: str
    state: str
    attempts: int | None
    action: str | None
    reason: str | None
    code: Code | None
    error: str | None
    changes: Changes | None
    received_at: datetime
    dead_at: datetime | None
    due_at: datetime | None
    finished_at: datetime | None


class EntryRow(EntryState, frozen=True):
    event: Event


def _entries(where: str, more: str = "") -> str:
    shared = f"""
        id, aggregate_type, aggregate_id, source, position, state, code, error, changes,
        received_at, dead_at{more}
    """
    return f"""
        SELECT {shared}, attempts, due_at, NULL AS action, NULL AS reason, NULL AS finished_at, 0 AS rank
        FROM sync.inbox WHERE {where}
        UNION ALL SELECT {shared}, NULL, NULL, action, reason, finished_at, 1 FROM sync.history WHERE {where}
    """


def entry(connection: Connection, entry_id: int) -> EntryState | None:
    return next(iter(load(connection, EntryState, _entries("id = :id"), id=entry_id)), None)


def sync_state(connection: Connection, kind: AggregateType, key: UUID) -> SyncStateRow | None:
    query = """
        SELECT * FROM identity.talent_sync_states WHERE aggregate_type = :kind AND external_id = :id
    """
    return next(iter(load(connection, SyncStateRow, query, kind=kind, id=key)), None)


def sync_states(
    connection: Connection, status: SyncStatus | None, after: UUID | None, limit: int
) -> list[SyncStateRow]:
    query = f"""
        SELECT * FROM identity.talent_sync_states
        WHERE id > :after {"AND status = :status" if status else ""} ORDER BY id LIMIT :limit
    """
    return load(connection, SyncStateRow, query, status=status, after=after or NIL, limit=limit)


def tickets(connection: Connection, user_id: UUID) -> list[Ticket]:
    """Those in which the user is on either side."""
    query = """
        SELECT * FROM identity.care_tickets WHERE user_id = :id
        UNION ALL SELECT * FROM identity.care_tickets WHERE holder_user_id = :id ORDER BY created_at
    """
    return load(connection, Ticket, query, id=user_id)


def history(connection: Connection, kind: AggregateType, key: UUID) -> tuple[list[EntryRow], int]:
    """The open entries and the newest of the rest, oldest first, and how many are left out."""
    own = "aggregate_id = :id AND aggregate_type = :kind AND event IS NOT NULL"  # Not the pruned.
    newest = f"{_entries(own, ', event')} ORDER BY rank, id DESC LIMIT {MOST_EVENTS}"
    query = f"SELECT * FROM ({newest}) kept ORDER BY id"
    rows = load(connection, EntryRow, query, kind=kind, id=key)
    if len(rows) < MOST_EVENTS:
        return rows, 0
    total = run(connection, f"SELECT count(*) FROM ({_entries(own)}) entries", kind=kind, id=key)
    return rows, total.scalar_one() - len(rows)


def awaiting(connection: Connection, after: UUID | None, limit: int) -> list[Awaiting]:
    query = f"""
        SELECT type AS aggregate_type, id, version, occurred_at {AWAITING_SNAPSHOT} AND id > :after
        ORDER BY id LIMIT :limit
    """
    return load(connection, Awaiting, query, after=after or NIL, limit=limit)
