"""The outbox. A row is written with its change, and deleted once Kafka has acknowledged it."""

from collections.abc import Collection, Sequence
from datetime import datetime
from uuid import UUID

import msgspec
from msgspec.structs import astuple
from sqlalchemy import Connection

from db import floors
from db.bulk import as_array, copy, fetch, new_ids, run, within_bytes
from domain.outgoing import Message

UNSENT = f"identity.outbox WHERE id >= {floors.floor_of('identity.outbox')} AND parked_at IS NULL"
# Left to its default, `event_id` would make COPY insert the rows one at a time.
_COLUMNS = {
    **dict.fromkeys(("event_id", "key", "payload"), "bytea"),
    **dict.fromkeys(("event_type", "own_status", "correlation_id", "traceparent"), "text"),
}


class Unsent(msgspec.Struct, frozen=True, gc=False):
    id: int
    event_id: str
    event_type: str
    key: str
    payload: bytes  # It is passed on unread, since other code may have written any JSON.
    correlation_id: str | None
    traceparent: str | None
    occurred_at: datetime
    own_status: str | None


def add(connection: Connection, messages: Sequence[Message]) -> None:
    """Add messages. Hold each entity's row lock: that is what puts one key's ids in Version order."""
    with_ids = zip(new_ids(len(messages)), map(astuple, messages), strict=True)
    if messages:
        copy(connection, "identity.outbox", _COLUMNS, ((key, *row) for key, row in with_ids))


def unsent(connection: Connection, limit: int) -> list[Unsent]:
    """Return the oldest rows, as many as fit in a batch."""
    head = f"""
        SELECT *, pg_column_size(payload) + coalesce(octet_length(correlation_id), 0) AS size
        FROM {UNSENT} ORDER BY id LIMIT :limit
    """
    query = f"""
        SELECT id, event_id::text, event_type, key::text, json_send(payload), correlation_id, traceparent,
            occurred_at, own_status
        FROM ({within_bytes(head)}) rows
    """
    return [Unsent(*row) for row in fetch(connection, query, limit=limit)]


def count_unsent(connection: Connection, most: int) -> int:
    query = f"SELECT count(*) FROM (SELECT FROM {UNSENT} ORDER BY id LIMIT :most) rows"
    return int(fetch(connection, query, most=most)[0][0])


def remove(connection: Connection, ids: Collection[int]) -> None:
    """Delete rows that need no more sending, and note their keys in case the database is restored."""
    statement = """
        WITH gone AS (DELETE FROM identity.outbox WHERE id = ANY(:ids) RETURNING event_id, key)
        INSERT INTO sync.published (event_ids, keys)
        SELECT array_agg(event_id), array_agg(key) FROM gone HAVING count(*) > 0
    """
    run(connection, statement, ids=as_array(ids))


def park(connection: Connection, ids: Collection[int]) -> None:
    """Take rows that Kafka will never accept out of the relay's way."""
    statement = "UPDATE identity.outbox SET parked_at = now() WHERE id = ANY(:ids)"
    run(connection, statement, ids=as_array(ids))


def raise_floor(connection: Connection) -> None:
    floors.raise_floor(connection, "identity.outbox", "parked_at IS NULL")


def snapshots_of(connection: Connection, user_ids: Collection[UUID]) -> dict[int, UUID]:
    """Return the key of each row, parked or not, that holds one of these users' personal data."""
    query = """
        SELECT id, key FROM identity.outbox WHERE key = ANY(:ids) AND event_type = 'UserUpsertedKafkaEvent'
    """
    return dict(fetch(connection, query, ids=as_array(user_ids)))


def unsent_of(connection: Connection, keys: Collection[UUID]) -> list[int]:
    query = f"SELECT id FROM {UNSENT} AND key = ANY(:keys)"
    return list(run(connection, query, keys=as_array(keys)).scalars())


def prune_published(connection: Connection, before: datetime, limit: int) -> int:
    statement = """
        DELETE FROM sync.published
        WHERE id = ANY(ARRAY(SELECT id FROM sync.published WHERE at < :before ORDER BY at LIMIT :limit))
    """
    return run(connection, statement, before=before, limit=limit).rowcount


def prune_parked(connection: Connection, before: datetime, limit: int) -> int:
    """Delete old parked rows, unless their incident is still open."""
    statement = """
        DELETE FROM identity.outbox WHERE id = ANY(ARRAY(
            SELECT id FROM identity.outbox row WHERE parked_at < :before AND NOT EXISTS (
                SELECT FROM ops.incidents
                WHERE kind = 'UNPUBLISHABLE' AND subject = row.id::text AND closed_at IS NULL
            )
            ORDER BY parked_at LIMIT :limit
        ))
    """
    return run(connection, statement, before=before, limit=limit).rowcount
