"""The outbox: written with the change, and marked only once Kafka has acknowledged."""

from collections.abc import Collection, Sequence
from datetime import datetime

import msgspec
from sqlalchemy import Connection

from db.bulk import as_array, as_json, copy, new_ids, run, within_bytes
from domain.outgoing import Message

UNSENT = "sent_at IS NULL AND parked_at IS NULL"
# Left to its default, `event_id` would make COPY insert the rows one at a time.
_COPIED = {
    **dict.fromkeys(("event_id", "key", "payload"), "bytea"),
    **dict.fromkeys(("event_type", "correlation_id", "traceparent"), "text"),
}


class Unsent(msgspec.Struct, frozen=True, gc=False):
    id: int
    event_id: str
    event_type: str
    key: str
    payload: str  # Unread, since other code may have written any JSON.
    correlation_id: str | None
    traceparent: str | None
    occurred_at: datetime


def add(connection: Connection, messages: Sequence[Message]) -> None:
    """Hold the lock on each entity's row: that is what puts one key's ids in Version order."""
    encode = msgspec.json.encode
    rows = (
        (
            new_id,
            each.key.bytes,
            encode(each.payload),
            each.event_type,
            each.correlation_id,
            each.traceparent,
        )
        for new_id, each in zip(new_ids(len(messages)), messages, strict=True)
    )
    if messages:
        copy(connection, "identity.outbox", _COPIED, rows)


def unsent(connection: Connection, limit: int) -> list[Unsent]:
    """By their mark, never "above the last id": ids become visible out of order."""
    query = f"""
        SELECT *, pg_column_size(payload) + coalesce(octet_length(correlation_id), 0) AS size
        FROM identity.outbox WHERE {UNSENT} ORDER BY id LIMIT :limit
    """
    columns = (
        "id, event_id::text, event_type, key::text, payload::text, correlation_id, traceparent"
    )
    rows = run(
        connection, f"SELECT {columns}, occurred_at FROM ({within_bytes(query)}) rows", limit=limit
    )
    return [Unsent(*row) for row in rows.all()]


def count_unsent(connection: Connection, most: int) -> int:
    query = f"SELECT count(*) FROM (SELECT FROM identity.outbox WHERE {UNSENT} ORDER BY id LIMIT :most) rows"
    return int(run(connection, query, most=most).scalar_one())


def has_lost(connection: Connection, rows: Collection[tuple[int, str, str]]) -> bool:
    """Whether one of these ids, EventIds and keys is gone, and not by an erasure.

    A database that has gone back uses its ids again.
    """
    query = """
        SELECT EXISTS (
            SELECT FROM json_array_elements(:rows) sent
            WHERE NOT EXISTS (
                SELECT FROM identity.outbox WHERE id = (sent->>0)::bigint AND event_id = (sent->>1)::uuid
            ) AND NOT EXISTS (
                SELECT FROM identity.users
                WHERE id = (sent->>2)::uuid AND first_name IS NULL AND last_name IS NULL
            )
        )
    """
    return bool(run(connection, query, rows=as_json(list(rows))).scalar())


def park(connection: Connection, ids: Collection[int]) -> None:
    run(
        connection,
        "UPDATE identity.outbox SET parked_at = now() WHERE id = ANY(:ids)",
        ids=as_array(ids),
    )


def mark_sent(connection: Connection, ids: Collection[int]) -> None:
    statement = "UPDATE identity.outbox SET sent_at = now() WHERE id = ANY(:ids)"
    run(connection, statement, ids=as_array(ids))


def prune(connection: Connection, before: datetime, limit: int) -> int:
    """Only among the oldest ids. Rows are sent in nearly that order, so it needs no index on time.

    A parked row stays while its incident is open.
    """
    statement = """
        DELETE FROM identity.outbox WHERE coalesce(sent_at, parked_at) < :before AND id = ANY(ARRAY(
            SELECT id FROM identity.outbox row WHERE parked_at IS NULL OR NOT EXISTS (
                SELECT FROM ops.incidents
                WHERE kind = 'UNPUBLISHABLE' AND subject = row.id::text AND closed_at IS NULL
            )
            ORDER BY id LIMIT :limit
        ))
    """
    return run(connection, statement, before=before, limit=limit).rowcount
