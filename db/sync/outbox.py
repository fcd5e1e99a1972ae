"""The outbox: written with the change, and marked only once Kafka has acknowledged."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, text

from db.common.rows import as_array, copy
from domain.outgoing import Message


class Unsent(NamedTuple):
    """As text, which is what goes to Kafka."""

    id: int
    event_id: str
    event_type: str
    key: str
    payload: str
    correlation_id: str | None
    traceparent: str | None
    occurred_at: datetime


def add(connection: Connection, messages: Sequence[Message]) -> None:
    """Hold the lock on each entity's row: that is what puts one key's ids in Version order."""
    if messages:
        copy(connection, "identity.outbox", Message.__struct_fields__, map(_row, messages))


def _row(each: Message) -> tuple[bytes | None, ...]:
    return (
        each.event_type.encode(),
        each.key.bytes,
        msgspec.json.encode(each.payload),
        each.correlation_id.encode() if each.correlation_id else None,
        each.traceparent.encode() if each.traceparent else None,
    )


def unsent(connection: Connection, limit: int) -> list[Unsent]:
    """By their mark, never "above the last id": ids become visible out of order."""
    query = """
        SELECT id, event_id::text, event_type, key::text, payload::text, correlation_id, traceparent,
            occurred_at
        FROM identity.outbox WHERE sent_at IS NULL ORDER BY id LIMIT :limit
    """
    return list(map(Unsent._make, connection.execute(text(query), {"limit": limit}).all()))


def has_unsent(connection: Connection) -> bool:
    query = "SELECT id FROM identity.outbox WHERE sent_at IS NULL ORDER BY id LIMIT 1"
    return connection.scalar(text(query)) is not None


def mark_sent(connection: Connection, ids: Collection[int]) -> None:
    connection.execute(
        text("UPDATE identity.outbox SET sent_at = now() WHERE id = ANY(:ids)"),
        {"ids": as_array(ids)},
    )
