"""Finding an aggregate, and reading all that is known of it. Nothing here takes a lock."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection

from db.common.rows import as_array, load
from db.sync.overview import AWAITING_SNAPSHOT
from domain.entities import SYNC_SOURCE, Company, User
from domain.events import AggregateType, Code, Event

SyncStatus = Literal["Synced", "Conflict", "DeadLettered"]

MOST_MATCHES = 50
MOST_EVENTS = 200


@dataclass(frozen=True)
class Aggregate:
    aggregate_type: AggregateType
    id: UUID


@dataclass(frozen=True)
class SyncState:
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


class InboxRow(Struct, frozen=True):
    id: int
    event: Event
    source: str
    position: str
    state: str
    attempts: int
    action: str | None
    reason: str | None
    code: Code | None
    error: str | None
    received_at: datetime
    due_at: datetime | None
    finished_at: datetime | None


def by_id(connection: Connection, key: UUID) -> list[Aggregate]:
    query = """
        SELECT 'Tenant' AS aggregate_type, id FROM identity.companies WHERE id = :id
        UNION SELECT 'User', id FROM identity.users WHERE id = :id
        UNION SELECT type, id FROM sync.aggregates WHERE id = :id
        UNION SELECT aggregate_type, aggregate_id FROM sync.inbox WHERE aggregate_id = :id
        ORDER BY 1
    """
    return load(connection, Aggregate, query, id=key)


def by_contact(
    connection: Connection, column: Literal["phone_number", "email"], value: str
) -> list[Aggregate]:
    """Users who want it in an unfinished snapshot, then those who have it: Talent's first."""

    def matches(stored: str) -> str:
        return f"lower({stored}) = lower(:value)" if column == "email" else f"{stored} = :value"

    query = f"""
        SELECT 'User' AS aggregate_type, id FROM (
            SELECT aggregate_id AS id, 0 AS rank FROM sync.inbox
            WHERE finished_at IS NULL AND {matches(f"event->'user'->>'{column}'")}
            UNION ALL
            SELECT id, CASE WHEN status = 'Archived' THEN 3 WHEN sync_source = :source THEN 1 ELSE 2 END
            FROM identity.users WHERE {matches(column)}
        ) matches GROUP BY id ORDER BY min(rank), id LIMIT {MOST_MATCHES}
    """
    return load(connection, Aggregate, query, value=value, source=SYNC_SOURCE)


def users(connection: Connection, ids: Collection[UUID]) -> dict[UUID, User]:
    query = f"SELECT {', '.join(User.__struct_fields__)} FROM identity.users WHERE id = ANY(:ids)"
    return {row.id: row for row in load(connection, User, query, ids=as_array(ids))}


def company(connection: Connection, key: UUID | None) -> Company | None:
    query = f"SELECT {', '.join(Company.__struct_fields__)} FROM identity.companies WHERE id = :id"
    return next(iter(load(connection, Company, query, id=key)), None)


def sync_state(connection: Connection, kind: AggregateType, key: UUID) -> SyncState | None:
    query = """
        SELECT * FROM identity.talent_sync_states WHERE aggregate_type = :kind AND external_id = :id
    """
    return next(iter(load(connection, SyncState, query, kind=kind, id=key)), None)


def sync_states(
    connection: Connection, status: SyncStatus | None, after: UUID | None, limit: int | None
) -> list[SyncState]:
    query = """
        SELECT * FROM identity.talent_sync_states
        WHERE (:status IS NULL OR status = :status) AND (:after IS NULL OR id > :after)
        ORDER BY id LIMIT :limit
    """
    return load(connection, SyncState, query, status=status, after=after, limit=limit)


def tickets(connection: Connection, user_ids: Collection[UUID]) -> list[Ticket]:
    """Those in which any of the users is on either side."""
    query = """
        SELECT * FROM identity.care_tickets
        WHERE user_id = ANY(:ids) OR holder_user_id = ANY(:ids) ORDER BY created_at
    """
    return load(connection, Ticket, query, ids=as_array(user_ids))


def history(connection: Connection, kind: AggregateType, key: UUID) -> list[InboxRow]:
    """The unfinished rows and the newest of the rest, oldest first. A pruned row has no event."""
    query = f"""
        SELECT * FROM (
            SELECT {", ".join(InboxRow.__struct_fields__)} FROM sync.inbox
            WHERE aggregate_id = :id AND aggregate_type = :kind AND event IS NOT NULL
            ORDER BY finished_at IS NULL DESC, id DESC LIMIT {MOST_EVENTS}
        ) kept ORDER BY id
    """
    return load(connection, InboxRow, query, kind=kind, id=key)


def awaiting(connection: Connection, after: UUID | None, limit: int | None) -> list[Awaiting]:
    query = f"""
        SELECT type AS aggregate_type, id, version, occurred_at {AWAITING_SNAPSHOT}
            AND (:after IS NULL OR id > :after)
        ORDER BY id LIMIT :limit
    """
    return load(connection, Awaiting, query, after=after, limit=limit)
