"""Lists and counts the set-aside entries for operators."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import Connection

from db.bulk import as_array, fetch, run
from db.listing import Listing, where
from db.reports.overview import MAY_HIDE_A_BLOCK
from domain.events import NIL, Aggregate, AggregateType, Code


@dataclass(frozen=True)
class Stuck:
    """Describes an open dead letter, or an event that is being retried. It holds no personal data."""

    id: int
    code: Code
    aggregate_type: AggregateType
    external_id: UUID | None  # Null if the record names no aggregate.
    error: str
    position: str
    attempts: int
    since: datetime  # When it became a dead letter, or began to wait.
    dead_at: datetime | None
    due_at: datetime | None  # When it is tried again.


@dataclass(frozen=True)
class _Claim:
    id: int
    since: datetime


_STUCK = f"""
    SELECT id, code, aggregate_type, nullif(aggregate_id, '{NIL}') AS external_id, error, position,
        attempts, dead_at, due_at,
        CASE state WHEN 'dead' THEN dead_at ELSE coalesce(replayed_at, received_at) END AS since
    FROM sync.set_aside letter
"""


def dead_letters(code: Code | None = None, possible_blocks: bool = False) -> Listing[Stuck]:
    """List the open dead letters, oldest first: all, those with a code, or those that may hide a block."""
    chosen = where({"code = :code": code, MAY_HIDE_A_BLOCK: possible_blocks})
    return Listing(Stuck, f"{_STUCK} WHERE state = 'dead' AND {chosen}", {"code": code})


def waiting() -> Listing[Stuck]:
    """List the events that are being retried, oldest first."""
    return Listing(Stuck, f"{_STUCK} WHERE state = 'waiting'")


def chosen_ids(connection: Connection, code: Code | None, aggregate: Aggregate | None) -> list[int]:
    """Return the ids of the open dead letters with that code or aggregate, or of all.

    Held letters are there only for their code. Tenants come first, and each aggregate's letters together.
    """
    kind, key = aggregate or (None, None)
    own = where({"aggregate_type = :kind AND aggregate_id = :key": aggregate})
    query = f"""
        SELECT id FROM sync.set_aside WHERE state = 'dead' AND {own} AND code {"=" if code else "<>"} :code
        ORDER BY aggregate_type, aggregate_id, id
    """
    return list(run(connection, query, code=code or Code.HELD, kind=kind, key=key).scalars())


def owners_and_size(
    connection: Connection, ids: Collection[int]
) -> tuple[dict[int, Aggregate], int]:
    """Return the aggregate of each of these entries that is set aside, and the largest size in bytes.

    A small entry counts as large if its aggregate has had a large one, which is loaded with it.
    """
    query = """
        SELECT id, aggregate_type, aggregate_id, greatest(octet_length(record), (
            SELECT CAST(state->>'size' AS int) FROM sync.aggregates
            WHERE (id, type) = (aggregate_id, aggregate_type)
        )) FROM sync.set_aside WHERE id = ANY(:ids)
    """
    rows = fetch(connection, query, ids=as_array(ids))
    largest = max((size or 1 for *_, size in rows), default=1)
    return {id: (kind, key) for id, kind, key, _ in rows}, largest


def with_other_entries(
    connection: Connection, owners: Collection[UUID], ids: Collection[int]
) -> list[UUID]:
    """Return those of the aggregates that have a set-aside entry whose id is not among `ids`."""
    query = """
        SELECT chosen FROM unnest(CAST(:owners AS uuid[])) chosen WHERE EXISTS (
            SELECT FROM sync.set_aside
            WHERE aggregate_id = chosen AND id <> ALL(CAST(:ids AS bigint[])) OFFSET 0
        )
    """
    rows = fetch(connection, query, owners=as_array(owners), ids=as_array(ids)) if owners else ()
    return [key for (key,) in rows]


def tallies(connection: Connection) -> list[tuple[str, int, datetime, datetime]]:
    """Return each code's count of open dead letters, and its oldest and newest. The largest is first."""
    query = """
        SELECT code, count(*), min(dead_at), max(dead_at) FROM sync.set_aside WHERE state = 'dead'
        GROUP BY code ORDER BY count DESC, code
    """
    return fetch(connection, query)


def claims(user_id: UUID | None = None) -> Listing[Any]:
    """List the phone conflicts, dead or waiting, by `id` and `since`. The user may be on either side."""
    select = f"""
        SELECT id, coalesce(dead_at, received_at) AS since FROM sync.set_aside
        WHERE code = '{Code.PHONE_CONFLICT}'
    """
    sides = ("aggregate_id = :user", "holder_id = :user") if user_id else ("holder_id IS NOT NULL",)
    query = " UNION ALL ".join(f"{select} AND {side}" for side in sides)
    return Listing(_Claim, f"{query} OFFSET 0", {"user": user_id})
