"""Lists and counts the set-aside entries for operators."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection

from db.bulk import as_array, load, run, within_bytes
from domain.events import NIL, Aggregate, AggregateType, Code


@dataclass(frozen=True)
class DeadLetter:
    """An open dead letter, with no personal data. `external_id` is null if the record names no aggregate."""

    id: int
    code: Code
    aggregate_type: AggregateType
    external_id: UUID | None
    error: str
    position: str
    dead_at: datetime


@dataclass(frozen=True)
class Waiting:
    """An event that is being retried. It holds no personal data."""

    id: int
    code: Code
    aggregate_type: AggregateType
    external_id: UUID
    error: str
    attempts: int
    since: datetime
    due_at: datetime


class Tally(Struct, frozen=True):
    code: Code
    count: int
    oldest: datetime
    newest: datetime


@dataclass(frozen=True)
class DeadLetterFilter:
    """Chooses the dead letters that meet every condition that is given."""

    ids: Collection[int] | None = None
    code: Code | None = None
    aggregate: Aggregate | None = None
    dead_by: datetime | None = None
    except_code: Code | None = None

    @property
    def sql(self) -> str:
        conditions = {
            "id = ANY(:ids)": self.ids,
            "code = :code": self.code,
            "aggregate_type = :kind AND aggregate_id = :key": self.aggregate,
            "dead_at <= :dead_by": self.dead_by,
            "code <> :except_code": self.except_code,
        }
        given = [condition for condition, value in conditions.items() if value is not None]
        return " AND ".join(["FROM sync.set_aside WHERE state = 'dead'", *given])

    @property
    def parameters(self) -> dict[str, object]:
        kind, key = self.aggregate or (None, None)
        ids = as_array(self.ids or ())
        return vars(self) | {"ids": ids, "kind": kind, "key": key}


def listed(
    connection: Connection,
    chosen: DeadLetterFilter,
    after: int | None,
    limit: int,
    to_load: bool = False,
) -> list[DeadLetter]:
    """Return a page, oldest first. With `to_load`, it ends where its records would overfill a batch."""
    query = f"""
        SELECT id, code, aggregate_type, nullif(aggregate_id, '{NIL}') AS external_id, error,
            position, dead_at, octet_length(record) AS size
        {chosen.sql} AND id > :after ORDER BY id LIMIT :limit
    """
    query = within_bytes(query) if to_load else query
    return load(connection, DeadLetter, query, after=after or 0, limit=limit, **chosen.parameters)


def tallies(connection: Connection, chosen: DeadLetterFilter) -> list[Tally]:
    """Count the chosen dead letters by code, the most frequent first."""
    query = f"""
        SELECT code, count(*), min(dead_at) AS oldest, max(dead_at) AS newest
        {chosen.sql} GROUP BY code ORDER BY count DESC, code
    """
    return load(connection, Tally, query, **chosen.parameters)


def waiting(connection: Connection, after: int | None, limit: int) -> list[Waiting]:
    query = """
        SELECT id, code, aggregate_type, aggregate_id AS external_id, error, attempts, due_at,
            coalesce(replayed_at, received_at) AS since
        FROM sync.set_aside WHERE state = 'waiting' AND id > :after ORDER BY id LIMIT :limit
    """
    return load(connection, Waiting, query, after=after or 0, limit=limit)


def claims(
    connection: Connection, after: int | None, limit: int, user_id: UUID | None = None
) -> dict[int, datetime]:
    """Return the phone conflicts, dead or waiting, and when each began. A user may be on either side."""
    select = f"""
        SELECT id, coalesce(dead_at, received_at) FROM sync.set_aside WHERE code = '{Code.PHONE_CONFLICT}'
    """
    sides = ("aggregate_id = :user", "holder_id = :user") if user_id else ("holder_id IS NOT NULL",)
    query = f"""
        SELECT * FROM ({" UNION ALL ".join(f"{select} AND {side}" for side in sides)} OFFSET 0) claims
        WHERE id > :after ORDER BY id LIMIT :limit
    """
    return dict(run(connection, query, user=user_id, after=after or 0, limit=limit).all())
