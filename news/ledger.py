"""The SQL that remembers which messages have been seen, and which were rejected."""

from collections.abc import Collection
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection, text

from db.bulk import as_array, as_json


class Rejection(Struct, frozen=True):
    topic: str
    partition: int
    offset: int
    reason: str


def mark_seen(connection: Connection, message_ids: Collection[UUID]) -> set[UUID]:
    """Remember the ids, and return those that are new (INV-REP-004).

    A consumer that holds the same id waits here for the other's commit. The order keeps two from
    waiting for each other.
    """
    if not message_ids:
        return set()
    new = connection.scalars(
        text("""
            INSERT INTO news.seen_messages (id)
            SELECT id FROM unnest(CAST(:ids AS uuid[])) id ORDER BY id
            ON CONFLICT (id) DO NOTHING
            RETURNING id
        """),
        {"ids": as_array(message_ids)},
    )
    return set(new)


def reject(connection: Connection, rejections: Collection[Rejection]) -> list[Rejection]:
    """Record the rejections, and return those whose position had none yet."""
    if not rejections:
        return []
    new = connection.execute(
        text("""
            INSERT INTO news.rejected_messages (topic, partition, "offset", reason)
            SELECT topic, partition, "offset", reason
            FROM json_populate_recordset(NULL::news.rejected_messages, :rows) ORDER BY 1, 2, 3
            ON CONFLICT (topic, partition, "offset") DO NOTHING
            RETURNING topic, partition, "offset", reason
        """),
        {"rows": as_json(rejections)},
    )
    return [Rejection(*row) for row in new]
