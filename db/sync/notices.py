"""Dead letters and tickets that are still to be announced."""

from collections.abc import Collection
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, text

from db.common.rows import as_array, load


class Notice(Struct, frozen=True):
    id: int
    body: dict[str, Any]
    attempts: int


def take(connection: Connection, letter_ids: Collection[int]) -> list[Notice]:
    query = """
        SELECT id, body, attempts FROM sync.notices
        WHERE letter_id = ANY(:ids) AND due_at <= now() ORDER BY id FOR UPDATE SKIP LOCKED
    """
    return load(connection, Notice, query, ids=as_array(letter_ids))


def remove(connection: Connection, ids: Collection[int]) -> None:
    connection.execute(
        text("DELETE FROM sync.notices WHERE id = ANY(:ids)"), {"ids": as_array(ids)}
    )


def postpone(connection: Connection, ids: Collection[int], longest_seconds: float) -> None:
    """Each failure doubles the wait, from one second."""
    connection.execute(
        text("""
            UPDATE sync.notices SET attempts = attempts + 1,
                due_at = now() + least(2 ^ least(attempts, 20), :longest) * interval '1 second'
            WHERE id = ANY(:ids)
        """),
        {"ids": as_array(ids), "longest": longest_seconds},
    )


def due_letters(connection: Connection, limit: int) -> list[int]:
    query = "SELECT letter_id FROM sync.notices WHERE due_at <= now() ORDER BY due_at LIMIT :limit"
    return sorted(set(connection.scalars(text(query), {"limit": limit})))
