"""Removing finished rows, which hold personal data. Each function returns how many it took."""

from datetime import datetime

from sqlalchemy import Connection, text


def prune_inbox(connection: Connection, before: datetime, limit: int) -> int:
    """A row is deleted if it would be stale or ignored, should it come again.

    Any other could come back as a dead letter, so its key stays, without its content.
    """
    pruned = connection.scalar(
        text("""
            WITH old AS (
                SELECT id, dead_at IS NULL AND NOT repeat
                    AND coalesce(reason, '') NOT IN ('superseded', 'tombstone') AS guarded
                FROM sync.inbox WHERE finished_at < :before AND event IS NOT NULL
                LIMIT :limit FOR UPDATE SKIP LOCKED
            ), deleted AS (
                DELETE FROM sync.inbox WHERE id = ANY(ARRAY(SELECT id FROM old WHERE guarded))
            ), emptied AS (
                UPDATE sync.inbox SET event = NULL, record = NULL
                WHERE id = ANY(ARRAY(SELECT id FROM old WHERE NOT guarded))
            )
            SELECT count(*) FROM old
        """),
        {"before": before, "limit": limit},
    )
    return int(pruned)


def prune_outbox(connection: Connection, before: datetime, limit: int) -> int:
    """Only among the oldest ids. Rows are sent in nearly that order, so it needs no index on time."""
    return connection.execute(
        text("""
            DELETE FROM identity.outbox
            WHERE id = ANY(ARRAY(SELECT id FROM identity.outbox ORDER BY id LIMIT :limit))
                AND sent_at < :before
        """),
        {"before": before, "limit": limit},
    ).rowcount
