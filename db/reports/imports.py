"""How far the workers are with an import or a repair."""

from msgspec import Struct
from sqlalchemy import Connection

from db.bulk import load, run


class ActionTally(Struct, frozen=True):
    action: str
    cause: str | None  # The reason for a skip, or the code of what is set aside.
    count: int


def last_id(connection: Connection) -> int:
    query = (
        "SELECT greatest((SELECT max(id) FROM sync.inbox), (SELECT max(id) FROM sync.history), 0)"
    )
    return int(run(connection, query).scalar_one())


def unfinished(connection: Connection) -> int:
    """What the workers can do now, of any run: an interrupted one may have stored part of this."""
    query = """
        SELECT count(*) FROM sync.inbox WHERE due_at IS NOT NULL
            AND source IN ('import', 'repair') AND (state = 'pending' OR due_at <= now())
    """
    return int(run(connection, query).scalar_one())


def results(connection: Connection, after_id: int, prefix: str) -> list[ActionTally]:
    """What became of the records whose positions start with `prefix`."""
    where = "WHERE id > :after_id AND starts_with(position, :prefix)"
    query = f"""
        SELECT action, cause, count(*) FROM (
            SELECT CASE state WHEN 'dead' THEN 'refused' ELSE state END, code FROM sync.inbox {where}
            UNION ALL SELECT action, reason FROM sync.history {where}
        ) entries (action, cause) GROUP BY 1, 2 ORDER BY 1, 2
    """
    return load(connection, ActionTally, query, after_id=after_id, prefix=prefix)
