"""Forgetting old messages. It is safe: the version guard stops one that comes again."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection

from db.bulk import run
from runtime.settings import Work

BATCH_SIZE = 10_000

_AGES = {"news.seen_messages": "seen_at", "news.rejected_messages": "rejected_at"}


def prune(connection: Connection) -> None:
    """Delete a batch of the message ids and rejections that are older than RETENTION_DAYS."""
    before = datetime.now(UTC) - timedelta(days=Work.load().retention_days)
    for table, age in _AGES.items():
        statement = f"""
            DELETE FROM {table} WHERE ctid = ANY(ARRAY(
                SELECT ctid FROM {table} WHERE {age} < :before
                ORDER BY {age} LIMIT :limit FOR UPDATE SKIP LOCKED
            ))
        """
        run(connection, statement, before=before, limit=BATCH_SIZE)
