"""Stores notifications of dead letters, tickets and incidents until the log and the webhook have them."""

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
    """Store notifications, each under its dead letter's id. An incident's goes under its own."""
    statement = """
        INSERT INTO sync.notifications (letter_id, body)
        SELECT coalesce(body->>'dead_letter_id', body->>'id')::bigint, body
        FROM json_array_elements(:bodies) body
    """
    if bodies:
        run(connection, statement, bodies=as_json(bodies))


def due(connection: Connection, letter_ids: Collection[int]) -> list[Notification]:
    """Return the notifications about these dead letters that are due."""
    query = """
        SELECT id, body, attempts FROM sync.notifications
        WHERE letter_id = ANY(:ids) AND due_at <= now() ORDER BY id
    """
    return load(connection, Notification, query, ids=as_array(letter_ids))


def due_letters(connection: Connection, limit: int) -> list[int]:
    """Return the ids of the dead letters that have a notification due."""
    query = "SELECT letter_id FROM sync.notifications WHERE due_at <= now() ORDER BY due_at LIMIT :limit"
    return sorted(set(run(connection, query, limit=limit).scalars()))


def remove(connection: Connection, ids: Collection[int]) -> set[int]:
    """Delete the notifications, and return the ids of those that still existed."""
    statement = "DELETE FROM sync.notifications WHERE id = ANY(:ids) RETURNING id"
    return set(run(connection, statement, ids=as_array(ids)).scalars())


def postpone(connection: Connection, ids: Collection[int], longest_seconds: float) -> None:
    """Schedule the next attempt. The wait starts at one second, and doubles with each failure."""
    statement = """
        UPDATE sync.notifications SET attempts = attempts + 1,
            due_at = now() + least(2 ^ least(attempts, 20), :longest) * interval '1 second'
        WHERE id = ANY(:ids)
    """
    run(connection, statement, ids=as_array(ids), longest=longest_seconds)


def take_lease(connection: Connection, seconds: float) -> bool:
    """Try to become the webhook's only caller for `seconds`. A lease needs no open transaction."""
    statement = """
        INSERT INTO sync.leases VALUES ('webhook', now() + :seconds * interval '1 second')
        ON CONFLICT (name) DO UPDATE SET until = excluded.until WHERE leases.until <= now()
    """
    return bool(run(connection, statement, seconds=seconds).rowcount)


def end_lease(connection: Connection) -> None:
    run(connection, "DELETE FROM sync.leases WHERE name = 'webhook'")
