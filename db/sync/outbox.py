"""The outbox: written with the change, and marked only once Kafka has acknowledged."""

from collections.abc import Collection, Sequence
from datetime import datetime
from uuid import UUID

from msgspec import Raw, Struct
from sqlalchemy import Connection, text

from db.common.rows import as_array, as_json, load
from domain.outgoing import Message


class Unsent(Struct, frozen=True):
    id: int
    event_id: UUID
    event_type: str
    key: str
    payload: Raw
    correlation_id: str | None
    traceparent: str | None
    occurred_at: datetime


def add(connection: Connection, messages: Sequence[Message]) -> None:
    """Hold the lock on each entity's row: that is what puts one key's ids in Version order."""
    if messages:
        connection.execute(
            text("""
                INSERT INTO identity.outbox (event_type, key, payload, correlation_id, traceparent)
                SELECT event_type, key, payload, correlation_id, traceparent
                FROM json_populate_recordset(NULL::identity.outbox, :messages)
            """),
            {"messages": as_json(messages)},
        )


def unsent(connection: Connection, limit: int) -> list[Unsent]:
    """By their mark, never "above the last id": ids become visible out of order."""
    query = f"""
        SELECT {", ".join(Unsent.__struct_fields__)} FROM identity.outbox
        WHERE sent_at IS NULL ORDER BY id LIMIT :limit
    """
    return load(connection, Unsent, query, limit=limit)


def has_unsent(connection: Connection) -> bool:
    query = "SELECT id FROM identity.outbox WHERE sent_at IS NULL ORDER BY id LIMIT 1"
    return connection.scalar(text(query)) is not None


def mark_sent(connection: Connection, ids: Collection[int]) -> None:
    connection.execute(
        text("UPDATE identity.outbox SET sent_at = now() WHERE id = ANY(:ids)"),
        {"ids": as_array(ids)},
    )
