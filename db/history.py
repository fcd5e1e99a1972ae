"""Finished entries, which `inbox.save` moves here. They hold personal data, so they are pruned."""

from datetime import datetime

from sqlalchemy import Connection

from db.bulk import run


def prune(connection: Connection, before: datetime, limit: int) -> int:
    """A row is deleted if its record would be stale or ignored, should it come again.

    Any other could come back as a dead letter, so its key stays, without its content.
    """
    statement = """
        WITH old AS (
            SELECT id, dead_at IS NULL AND NOT repeat
                AND coalesce(reason, '') NOT IN ('superseded', 'tombstone') AS guarded
            FROM sync.history WHERE finished_at < :before AND event IS NOT NULL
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
