"""Dead letters and tickets of which the log and the webhook have yet to be told."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection

from db.bulk import as_array, as_json, load, run


class Notification(Struct, frozen=True):
    id: int
    body: dict[str, Any]
    attempts: int


def add(connection: Connection, bodies: Sequence[dict[str, object]]) -> None:
    statement = """
        INSERT INTO sync.notifications (letter_id, body)
        SELECT coalesce(body->>'dead_letter_id', body->>'id')::bigint, body
        FROM json_array_elements(:bodies) body
    """
    if bodies:
        run(connection, statement, bodies=as_json(bodies))


def due(connection: Connection, letter_ids: Collection[int]) -> list[Notification]:
    query = """
        SELECT id, body, attempts FROM sync.notifications
        WHERE letter_id = ANY(:ids) AND due_at <= now() ORDER BY id
    """
    return load(connection, Notification, query, ids=as_array(letter_ids))


def due_letters(connection: Connection, limit: int) -> list[int]:
    query = "SELECT letter_id FROM sync.notifications WHERE due_at <= now() ORDER BY due_at LIMIT :limit"
    return sorted(set(run(connection, query, limit=limit).scalars()))


def remove(connection: Connection, ids: Collection[int]) -> set[int]:
    """Returns those that were still there."""
    statement = "DELETE FROM sync.notifications WHERE id = ANY(:ids) RETURNING id"
    return set(run(connection, statement, ids=as_array(ids)).scalars())


def postpone(connection: Connection, ids: Collection[int], longest_seconds: float) -> None:
    """Each failure doubles the wait, from one second."""
    statement = """
        UPDATE sync.notifications SET attempts = attempts + 1,
            due_at = now() + least(2 ^ least(attempts, 20), :longest) * interval '1 second'
        WHERE id = ANY(:ids)
    """
    run(connection, statement, ids=as_array(ids), longest=longest_seconds)


def take_lease(connection: Connection, seconds: float) -> bool:
    """Become the webhook's one caller for so long, with no transaction held open for it."""
    statement = """
        INSERT INTO sync.leases VALUES ('webhook', now() + :seconds * interval '1 second')
        ON CONFLICT (name) DO UPDATE SET until = excluded.until WHERE leases.until <= now()
    """
    return bool(run(connection, statement, seconds=seconds).rowcount)


def end_lease(connection: Connection) -> None:
    run(connection, "DELETE FROM sync.leases WHERE name = 'webhook'")
