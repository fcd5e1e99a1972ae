"""Each aggregate's state. Whoever changes an aggregate or its entries holds the lock on this row.

Until an aggregate has a row, its queued entries are the lock.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import Any
from uuid import UUID

from msgspec import Struct
from msgspec.json import encode
from sqlalchemy import Connection

from db.bulk import (
    BATCH_BYTES,
    as_array,
    as_table,
    copy,
    load,
    run,
    text_array,
    try_lock_rows,
    uuid_array,
)
from domain.events import AggregateType
from domain.status import AggregateState

USUAL_BYTES = 2_048  # Smaller events count as this large, so that most states need not note a size.

States = dict[UUID, AggregateState]

_FLAGS = {"awaiting": "bool", "restricted": "bool", "disputed_at": "timestamptz"}
_COLUMNS = {"id": "bytea", "type": "text", "state": "bytea", **_FLAGS}
_CHANGED = {"id": "uuid", "state": "text", **_FLAGS}
# Given `= :kind`, a planner without statistics may walk every row of that type.
_UPDATE = f"""
    UPDATE sync.aggregates old SET (state, awaiting, restricted, disputed_at)
        = (CAST(new.state AS json), new.awaiting, new.restricted, new.disputed_at)
    FROM {as_table(_CHANGED)} WHERE old.id = new.id AND old.type IS NOT DISTINCT FROM :kind
"""


class _Row(Struct, gc=False):
    id: UUID
    state: AggregateState


def read(
    connection: Connection, kind: AggregateType, ids: Collection[UUID], locking: str = ""
) -> States:
    """Return the states of those aggregates that a task has worked on."""
    query = f"SELECT id, state FROM sync.aggregates WHERE id = ANY(:ids) AND type = :kind {locking}"
    rows = load(connection, _Row, query, kind=kind, ids=as_array(ids))
    return {row.id: row.state for row in rows}


def lock(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> States:
    """Lock the aggregates, waiting for any task that has one, and return their states."""
    return read(connection, kind, ids, "ORDER BY id FOR UPDATE")


def try_lock(
    connection: Connection, kind: AggregateType, ids: Collection[UUID]
) -> tuple[States, set[UUID]]:
    """Lock the aggregates without waiting. Return their states, and the ids that others hold."""
    rows, busy = try_lock_rows(
        connection,
        _Row,
        "sync.aggregates",
        ids,
        lock="UPDATE",
        columns="id, state",
        where=f"type = '{kind}'",
    )
    return {row.id: row.state for row in rows}, busy


def save(
    connection: Connection,
    kind: AggregateType,
    states: Mapping[UUID, AggregateState],
    stored: Mapping[UUID, AggregateState],
) -> None:
    """Write the states that differ from the `stored` ones.

    A new aggregate's row is inserted outright, so that if two tasks ever race for it, one starts again.
    """
    new: list[tuple[Any, ...]] = []
    changed: list[tuple[Any, ...]] = []
    for key, state in states.items():
        if (old := stored.get(key) if stored else None) != state:
            disputed_at = None if state.contradicted else state.disputed_at
            flags = (state.awaits_snapshot, state.status != "Active", disputed_at)
            (changed if old else new).append((key.int.to_bytes(16), kind, encode(state), *flags))
    if new:
        copy(connection, "sync.aggregates", _COLUMNS, new)
    if changed:
        ids, _, texts, *others = zip(*changed, strict=True)
        values = dict(zip(_FLAGS, map(as_array, others), strict=True))
        run(connection, _UPDATE, kind=kind, id=uuid_array(ids), state=text_array(texts), **values)


def batch_size(states: Iterable[AggregateState]) -> int:
    """Return how many events of these aggregates fit in a batch.

    Even a small event loads and publishes its aggregate's row, which may be large.
    """
    return max(1, BATCH_BYTES // max([USUAL_BYTES, *(each.size for each in states)]))


def sample(connection: Connection, kind: AggregateType, count: int) -> list[UUID]:
    """Return some aggregates that have had a snapshot applied, starting at a random one."""
    some = "SELECT id FROM sync.aggregates WHERE type = :kind AND (state->>'snapshot')::bigint >= 0"
    query = f"""
        ({some} AND id >= (SELECT gen_random_uuid()) ORDER BY id LIMIT :count)
        UNION ALL ({some} ORDER BY id LIMIT :count) LIMIT :count
    """
    return list(run(connection, query, kind=kind, count=count).scalars())
