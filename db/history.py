"""Finished entries, which `inbox.save` moves here. They hold personal data, so they are pruned."""

from collections.abc import Collection
from datetime import datetime
from uuid import UUID

from sqlalchemy import Connection

from db.bulk import as_array, run
from domain.events import AggregateType


def stop_keeping(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> None:
    statement = """
        UPDATE sync.history SET kept = false, record = NULL
        WHERE aggregate_id = ANY(:ids) AND aggregate_type = :kind AND kept
    """
    run(connection, statement, kind=kind, ids=as_array(ids))


def prune(connection: Connection, before: datetime, limit: int) -> int:
    """A row is deleted if its record would be stale or ignored, should it come again.

    Any other could come back as a dead letter, or apply since its versions were rewound.
    So its key stays, without its content.
    """
    statement = """
        WITH old AS (
            SELECT id, dead_at IS NULL AND NOT repeat
                AND coalesce(reason, '') NOT IN ('superseded', 'tombstone') AND NOT EXISTS (
                    SELECT FROM sync.aggregates WHERE id = aggregate_id AND rewound
                ) AS guarded
            FROM sync.history WHERE finished_at < :before AND event IS NOT NULL AND NOT kept
            LIMIT :limit FOR UPDATE SKIP LOCKED
        ), deleted AS (
            DELETE FROM sync.history WHERE id = ANY(ARRAY(SELECT id FROM old WHERE guarded))
        ), emptied AS (
            UPDATE sync.history SET event = NULL, record = NULL
            WHERE id = ANY(ARRAY(SELECT id FROM old WHERE NOT guarded))
        )
        SELECT count(*) FROM old
    """
    return int(run(connection, statement, before=before, limit=limit).scalar_one())
