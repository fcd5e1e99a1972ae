"""How far the workers are with an import or a repair."""

from msgspec import Struct
from sqlalchemy import Connection, text

from db.common.rows import load, prefer_indexes
from db.sync.due import CAUSE_IS_GONE, IMPORTED


class Outcome(Struct, frozen=True):
    action: str
    cause: str | None  # The reason for a skip, or the code of what is set aside.
    count: int


def last_id(connection: Connection) -> int:
    return int(connection.scalar(text("SELECT coalesce(max(id), 0) FROM sync.inbox")))


def unfinished(connection: Connection) -> int:
    """What the workers can do now, of any run: an interrupted one may have stored part of this."""
    prefer_indexes(connection)
    query = f"""
        SELECT (
            SELECT count(*) FROM sync.inbox WHERE due_at IS NOT NULL AND state = 'pending' AND {IMPORTED}
        ) + (
            SELECT count(*) FROM sync.inbox WHERE waits_for IS NOT NULL AND {IMPORTED} AND {CAUSE_IS_GONE}
        )
    """
    return int(connection.scalar(text(query)))


def outcomes(connection: Connection, after_id: int, prefix: str) -> list[Outcome]:
    """What became of the records whose positions start with `prefix`."""
    query = """
        SELECT CASE state WHEN 'dead' THEN 'refused' ELSE coalesce(action, state) END AS action,
            CASE WHEN finished_at IS NULL THEN code ELSE reason END AS cause, count(*)
        FROM sync.inbox WHERE id > :after_id AND starts_with(position, :prefix)
        GROUP BY 1, 2 ORDER BY 1, 2
    """
    return load(connection, Outcome, query, after_id=after_id, prefix=prefix)
