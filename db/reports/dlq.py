"""The open dead letters, as operators choose and list them."""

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
    """It holds no personal data. `external_id` is null if the record names no aggregate."""

    id: int
    code: Code
    aggregate_type: AggregateType
    external_id: UUID | None
    error: str
    position: str
    dead_at: datetime


class Tally(Struct, frozen=True):
    code: Code
    count: int
    oldest: datetime
    newest: datetime
    last_id: int


@dataclass(frozen=True)
class Filter:
    """A dead letter must meet every condition that is given."""

    ids: Collection[int] | None = None
    code: Code | None = None
    aggregate: Aggregate | None = None
    up_to: int | None = None
    but: Code | None = None

    @property
    def sql(self) -> str:
        conditions = {
            "id = ANY(:ids)": self.ids,
            "code = :code": self.code,
            "aggregate_type = :kind AND aggregate_id = :key": self.aggregate,
            "id <= :up_to": self.up_to,
            "code <> :but": self.but,
        }
        given = [condition for condition, value in conditions.items() if value is not None]
        return " AND ".join(["FROM sync.inbox WHERE state = 'dead'", *given])

    @property
    def parameters(self) -> dict[str, object]:
        kind, key = self.aggregate or (None, None)
        ids = as_array(self.ids or ())
        return vars(self) | {"ids": ids, "kind": kind, "key": key}


def listed(
    connection: Connection, chosen: Filter, after: int | None, limit: int, to_load: bool = False
) -> list[DeadLetter]:
    """Oldest first. With `to_load`, only as many as fit in a batch with their records."""
    query = f"""
        SELECT id, code, aggregate_type, nullif(aggregate_id, '{NIL}') AS external_id, error,
            position, dead_at, octet_length(record) AS size
        {chosen.sql} AND id > :after ORDER BY id LIMIT :limit
    """
    query = within_bytes(query) if to_load else query
    return load(connection, DeadLetter, query, after=after or 0, limit=limit, **chosen.parameters)


def tallies(connection: Connection, chosen: Filter) -> list[Tally]:
    query = f"""
        SELECT code, count(*), min(dead_at) AS oldest, max(dead_at) AS newest, max(id) AS last_id
        {chosen.sql} GROUP BY code ORDER BY count DESC, code
    """
    return load(connection, Tally, query, **chosen.parameters)


def ever_dead(connection: Connection, ids: Collection[int]) -> set[int]:
    where = "WHERE id = ANY(:ids) AND dead_at IS NOT NULL"
    query = f"SELECT id FROM sync.inbox {where} UNION ALL SELECT id FROM sync.history {where}"
    return set(run(connection, query, ids=as_array(ids)).scalars())
