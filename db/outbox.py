"""The outbox: written with the change, and marked only once Kafka has acknowledged."""

from collections.abc import Collection, Sequence
from datetime import datetime

import msgspec
from sqlalchemy import Connection

from db.bulk import as_array, copy, load, run, within_bytes
from domain.outgoing import Message


class Unsent(msgspec.Struct, frozen=True):
    id: int
    event_id: str
    event_type: str
    key: str
    payload: msgspec.Raw
    correlation_id: str | None
    traceparent: str | None
    occurred_at: datetime


def add(connection: Connection, messages: Sequence[Message]) -> None:
    """Hold the lock on each entity's row: that is what puts one key's ids in Version order."""
    columns = dict.fromkeys(Message.__struct_fields__, "text") | {"key": "uuid", "payload": "bytea"}
    encode = msgspec.json.encode
    rows = (
        (each.event_type, each.key, encode(each.payload), each.correlation_id, each.traceparent)
        for each in messages
    )
    if messages:
        copy(connection, "identity.outbox", columns, rows)


def unsent(connection: Connection, limit: int) -> list[Unsent]:
    """By their mark, never "above the last id": ids become visible out of order."""
    query = """
        SELECT *, pg_column_size(payload) + coalesce(octet_length(correlation_id), 0) AS size
        FROM identity.outbox WHERE sent_at IS NULL ORDER BY id LIMIT :limit
    """
    return load(connection, Unsent, within_bytes(query), limit=limit)


def has_unsent(connection: Connection) -> bool:
    query = "SELECT id FROM identity.outbox WHERE sent_at IS NULL ORDER BY id LIMIT 1"
    return run(connection, query).scalar() is not None


def mark_sent(connection: Connection, ids: Collection[int]) -> None:
    statement = "UPDATE identity.outbox SET sent_at = now() WHERE id = ANY(:ids)"
    run(connection, statement, ids=as_array(ids))


def prune(connection: Connection, before: datetime, limit: int) -> int:
    """Only among the oldest ids. Rows are sent in nearly that order, so it needs no index on time."""
    statement = """
        DELETE FROM identity.outbox
        WHERE id = ANY(ARRAY(SELECT id FROM identity.outbox ORDER BY id LIMIT :limit)) AND sent_at < :before
    """
    return run(connection, statement, before=before, limit=limit).rowcount
