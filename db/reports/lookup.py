"""Finding an aggregate, and reading all that is known of it. Nothing here takes a lock."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection

from db.bulk import as_array, load
from db.reports.overview import AWAITING_SNAPSHOT
from domain.changes import Changes
from domain.entities import SYNC_SOURCE
from domain.events import NIL, AggregateType, Code, Event
from domain.sync_state import SyncStatus

MOST_MATCHES = 50
MOST_EVENTS = 200


@dataclass(frozen=True)
class Match:
    aggregate_type: AggregateType
    id: UUID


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


class EntryRow(Struct, frozen=True):
    id: int
    event: Event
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
    due_at: datetime | None
    finished_at: datetime | None


def by_id(connection: Connection, key: UUID) -> list[Match]:
    query = """
        SELECT 'Tenant' AS aggregate_type, id FROM identity.companies WHERE id = :id
        UNION SELECT 'User', id FROM identity.users WHERE id = :id
        UNION SELECT type, id FROM sync.aggregates WHERE id = :id
        ORDER BY 1
    """
    return load(connection, Match, query, id=key)


def by_contact(
    connection: Connection, column: Literal["phone_number", "email"], value: str
) -> list[Match]:
    """Users who want it in an unfinished snapshot, then those who have it: Talent's first."""

    def matches(stored: str) -> str:
        return f"lower({stored}) = lower(:value)" if column == "email" else f"{stored} = :value"

    query = f"""
        SELECT 'User' AS aggregate_type, id FROM (
            SELECT aggregate_id AS id, 0 AS rank FROM sync.inbox
            WHERE {matches(f"event->'user'->>'{column}'")}
            UNION ALL
            SELECT id, CASE WHEN status = 'Archived' THEN 3 WHEN sync_source = :source THEN 1 ELSE 2 END
            FROM identity.users WHERE {matches(column)}
        ) matches GROUP BY id ORDER BY min(rank), id LIMIT {MOST_MATCHES}
    """
    return load(connection, Match, query, value=value, source=SYNC_SOURCE)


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


def tickets(connection: Connection, user_ids: Collection[UUID]) -> list[Ticket]:
    """Those in which any of the users is on either side."""
    query = """
        SELECT * FROM identity.care_tickets
        WHERE user_id = ANY(:ids) OR holder_user_id = ANY(:ids) ORDER BY created_at
    """
    return load(connection, Ticket, query, ids=as_array(user_ids))


def history(connection: Connection, kind: AggregateType, key: UUID) -> list[EntryRow]:
    """The open entries and the newest of the rest, oldest first. A pruned one has no event."""
    shared = "id, event, source, position, state, code, error, changes, received_at"
    own = "WHERE aggregate_id = :id AND aggregate_type = :kind AND event IS NOT NULL"
    query = f"""
        SELECT * FROM (
            SELECT {shared}, attempts, due_at, NULL AS action, NULL AS reason, NULL AS finished_at, 0 AS rank
            FROM sync.inbox {own}
            UNION ALL SELECT {shared}, NULL, NULL, action, reason, finished_at, 1 FROM sync.history {own}
            ORDER BY rank, id DESC LIMIT {MOST_EVENTS}
        ) kept ORDER BY id
    """
    return load(connection, EntryRow, query, kind=kind, id=key)


def awaiting(connection: Connection, after: UUID | None, limit: int) -> list[Awaiting]:
    query = f"""
        SELECT type AS aggregate_type, id, version, occurred_at {AWAITING_SNAPSHOT} AND id > :after
        ORDER BY id LIMIT :limit
    """
    return load(connection, Awaiting, query, after=after or NIL, limit=limit)
