"""One row for each aggregate: its lock, its status versions, and the size of its largest event."""

from collections.abc import Collection, Mapping
from uuid import UUID

from sqlalchemy import Connection

from db.bulk import BATCH_BYTES, as_array, as_json, load, run
from domain.events import Aggregate, AggregateType
from domain.status import StatusVersions

_USUAL_BYTES = 2_048  # Smaller events count as this large, so that most rows never change size.
_VERSIONS = ", ".join(StatusVersions.__struct_fields__)
_DEFAULTS = as_json(StatusVersions())
_CHOSEN = "FROM sync.aggregates WHERE id = ANY(:ids) AND type = :kind"


class Stored(StatusVersions, frozen=True, kw_only=True, omit_defaults=True):
    id: UUID
    type: AggregateType
    size: int


def add(connection: Connection, sizes: Mapping[Aggregate, int]) -> None:
    """Make the rows of those that have none. It waits for a task only if an aggregate has grown."""
    statement = """
        INSERT INTO sync.aggregates (type, id, size)
        SELECT * FROM unnest(CAST(:kinds AS text[]), CAST(:ids AS uuid[]), CAST(:sizes AS int[]))
            new (type, id, size)
        WHERE NOT EXISTS (
            SELECT FROM sync.aggregates WHERE (id, type) = (new.id, new.type) AND size >= new.size
        )
        ORDER BY id, type
        ON CONFLICT (id, type) DO UPDATE SET size = greatest(aggregates.size, excluded.size)
    """
    run(
        connection,
        statement,
        kinds=as_array([kind for kind, _ in sizes]),
        ids=as_array([key for _, key in sizes]),
        sizes=as_array([max(size, _USUAL_BYTES) for size in sizes.values()]),
    )


def read(
    connection: Connection, kind: AggregateType, ids: Collection[UUID], locking: str = ""
) -> dict[UUID, Stored]:
    query = f"SELECT id, type, size, {_VERSIONS} {_CHOSEN} {locking}"
    return {row.id: row for row in load(connection, Stored, query, kind=kind, ids=as_array(ids))}


def lock(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> dict[UUID, Stored]:
    """Whoever changes an aggregate or its entries holds its lock. An operator waits for it."""
    return read(connection, kind, ids, "ORDER BY id FOR UPDATE")


def lock_free(
    connection: Connection, kind: AggregateType, ids: Collection[UUID]
) -> tuple[dict[UUID, Stored], set[UUID]]:
    """A task does not wait. Returns those that it now holds, and those that someone else does."""
    held = read(connection, kind, ids, "FOR UPDATE SKIP LOCKED")
    others = set(ids) - held.keys()
    return held, set(read(connection, kind, others) if others else ())


def batch_size(among: Collection[Stored]) -> int:
    """How many of their events fit in a batch. Even a small one loads and publishes a large row."""
    return max(1, BATCH_BYTES // max((each.size for each in among), default=_USUAL_BYTES))


def sample(connection: Connection, kind: AggregateType, count: int) -> list[UUID]:
    """Some, from a random place on, of those that have had a snapshot applied."""
    some = "SELECT id FROM sync.aggregates WHERE type = :kind AND snapshot >= 0"
    query = f"""
        ({some} AND id >= (SELECT gen_random_uuid()) ORDER BY id LIMIT :count)
        UNION ALL ({some} ORDER BY id LIMIT :count) LIMIT :count
    """
    return list(run(connection, query, kind=kind, count=count).scalars())


def save(connection: Connection, changed: Collection[StatusVersions]) -> None:
    """Each is a changed copy of a `Stored`, and so knows its row."""
    # Given the type as a constant, a planner without statistics compares every pair of rows.
    values = ", ".join(f"new.{name}" for name in StatusVersions.__struct_fields__)
    statement = f"""
        UPDATE sync.aggregates old SET ({_VERSIONS}) = ({values})
        FROM json_populate_recordset(json_populate_record(NULL::sync.aggregates, :defaults), :rows) new
        WHERE (old.id, old.type) = (new.id, new.type)
    """
    if changed:
        run(connection, statement, defaults=_DEFAULTS, rows=as_json(list(changed)))
