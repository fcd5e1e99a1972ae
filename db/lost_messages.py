"""Keeps the newest lost message of each entity, until the recovery from a restore has dealt with it."""

from collections.abc import Collection, Sequence
from datetime import datetime
from uuid import UUID

from sqlalchemy import Connection

from db.bulk import as_array, as_json, load, run
from domain.lost_messages import LostMessage
from domain.status import RESTRICTED

_COLUMNS = LostMessage.__struct_fields__
_IS_RESTRICTED = f"status IN {tuple(RESTRICTED)}"


def add(connection: Connection, messages: Sequence[LostMessage]) -> None:
    """Store the messages that have their key's highest Version. Of two equal ones, a restricted one wins."""
    statement = f"""
        INSERT INTO sync.lost_messages AS old
        SELECT DISTINCT ON (key) * FROM json_populate_recordset(NULL::sync.lost_messages, :messages)
        ORDER BY key, version DESC, {_IS_RESTRICTED} DESC
        ON CONFLICT (key) DO UPDATE
        SET ({", ".join(_COLUMNS)}) = ({", ".join(f"excluded.{name}" for name in _COLUMNS)})
        WHERE (excluded.version, excluded.{_IS_RESTRICTED}) > (old.version, old.{_IS_RESTRICTED})
    """
    run(connection, statement, messages=as_json(messages))


def remove_usable(connection: Connection) -> None:
    """Forget the entities whose newest message restricts nothing. Call this once all has been read."""
    run(connection, f"DELETE FROM sync.lost_messages WHERE NOT {_IS_RESTRICTED}")


def page(connection: Connection, after: UUID, limit: int) -> list[LostMessage]:
    query = "SELECT * FROM sync.lost_messages WHERE key > :after ORDER BY key LIMIT :limit"
    return load(connection, LostMessage, query, after=after, limit=limit)


def of_keys(connection: Connection, keys: Collection[UUID]) -> list[LostMessage]:
    query = "SELECT * FROM sync.lost_messages WHERE key = ANY(:keys)"
    return load(connection, LostMessage, query, keys=as_array(keys))


def remove(connection: Connection, keys: Collection[UUID]) -> None:
    run(connection, "DELETE FROM sync.lost_messages WHERE key = ANY(:keys)", keys=as_array(keys))


def with_status_events(connection: Connection, ids: Collection[UUID], since: datetime) -> set[UUID]:
    """Return the aggregates that Talent has restricted since that time, or whose status it has changed."""
    query = """
        SELECT aggregate_id FROM sync.history WHERE aggregate_id = ANY(:ids) AND finished_at >= :since
            AND (event->>'status' IN ('Blocked', 'Deleted') OR CAST(changes->'fields' AS jsonb) ? 'status')
    """
    return set(run(connection, query, ids=as_array(ids), since=since).scalars())


def with_retries(connection: Connection, ids: Collection[UUID]) -> set[UUID]:
    """Return the aggregates that have a set-aside entry with a try to come."""
    query = "SELECT aggregate_id FROM sync.set_aside WHERE aggregate_id = ANY(:ids) AND due_at IS NOT NULL"
    return set(run(connection, query, ids=as_array(ids)).scalars())
