"""The SQL that remembers which messages have been seen, and which were rejected."""

from collections.abc import Collection
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection

from db.bulk import as_array, as_json, run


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
    statement = """
        INSERT INTO news.seen_messages (id)
        SELECT id FROM unnest(CAST(:ids AS uuid[])) id ORDER BY id
        ON CONFLICT (id) DO NOTHING
        RETURNING id
    """
    return set(run(connection, statement, ids=as_array(message_ids)).scalars())


def reject(connection: Connection, rejections: Collection[Rejection]) -> list[Rejection]:
    """Record the rejections, and return those whose position had none yet."""
    if not rejections:
        return []
    statement = """
        INSERT INTO news.rejected_messages (topic, partition, "offset", reason)
        SELECT topic, partition, "offset", reason
        FROM json_populate_recordset(NULL::news.rejected_messages, :rows) ORDER BY 1, 2, 3
        ON CONFLICT (topic, partition, "offset") DO NOTHING
        RETURNING topic, partition, "offset", reason
    """
    return [Rejection(*row) for row in run(connection, statement, rows=as_json(rejections))]
