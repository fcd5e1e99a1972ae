"""Forgetting old messages. It is safe: the version guard stops one that comes again."""

from datetime import datetime

from sqlalchemy import Connection, text

_AGES = {"news.seen_messages": "seen_at", "news.rejected_messages": "rejected_at"}


def prune(connection: Connection, before: datetime, limit: int) -> int:
    """Delete message ids and rejections older than `before`, and return how many.

    It deletes at most `limit` in all, so a smaller result means that none is left.
    """
    deleted = 0
    for table, age in _AGES.items():
        deleted += connection.execute(
            text(f"""
                DELETE FROM {table} WHERE ctid = ANY(ARRAY(
                    SELECT ctid FROM {table} WHERE {age} < :before
                    ORDER BY {age} LIMIT :limit FOR UPDATE SKIP LOCKED
                ))
            """),
            {"before": before, "limit": limit - deleted},
        ).rowcount
    return deleted
