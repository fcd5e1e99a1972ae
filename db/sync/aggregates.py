"""The lock on an aggregate, its marks, and the sync state that shows them."""

from collections.abc import Collection, Mapping
from uuid import UUID

from msgspec.structs import asdict
from sqlalchemy import Connection, text

from db.common.rows import as_array, as_json, load
from domain.events import AggregateType
from domain.status import Marks

_MARKS = ", ".join(Marks.__struct_fields__)


class _Stored(Marks, frozen=True, kw_only=True):
    id: UUID


def lock(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> None:
    """Whoever changes an aggregate or its unfinished events holds this, taken in one order.

    It is a row lock, made with the row if need be: advisory locks share a small fixed table.
    """
    connection.execute(
        text("""
            INSERT INTO sync.aggregates (id, type)
            SELECT DISTINCT id, :kind FROM unnest(CAST(:ids AS uuid[])) id ORDER BY id
            ON CONFLICT (id, type) DO UPDATE SET version = aggregates.version WHERE false
        """),
        {"kind": kind, "ids": as_array(ids)},
    )


def marks(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> dict[UUID, Marks]:
    """The marks of those aggregates that have any."""
    query = f"""
        SELECT id, {_MARKS} FROM sync.aggregates
        WHERE id = ANY(:ids) AND type = :kind AND greatest(version, word, deletion) >= 0
    """
    return {row.id: row for row in load(connection, _Stored, query, kind=kind, ids=as_array(ids))}


def save(connection: Connection, kind: AggregateType, changed: Mapping[UUID, Marks]) -> None:
    if not changed:
        return
    # Given the type as a constant, a planner without statistics compares every pair of rows.
    rows = [asdict(each) | {"id": key, "type": kind} for key, each in changed.items()]
    new_marks = ", ".join(f"new.{name}" for name in Marks.__struct_fields__)
    connection.execute(
        text(f"""
            WITH saved AS (
                UPDATE sync.aggregates old SET ({_MARKS}) = ({new_marks})
                FROM json_populate_recordset(NULL::sync.aggregates, :marks) new
                WHERE (old.id, old.type) = (new.id, new.type)
                RETURNING old.*
            )
            INSERT INTO identity.talent_sync_states
                (aggregate_type, external_id, local_id, last_applied_version, last_event_id, last_event_at)
            SELECT type, id, id, version, event_id, occurred_at FROM saved WHERE version >= 0
            ON CONFLICT (aggregate_type, external_id) DO UPDATE SET
                last_applied_version = excluded.last_applied_version,
                last_event_id = excluded.last_event_id,
                last_event_at = excluded.last_event_at,
                updated_at = now()
        """),
        {"marks": as_json(rows)},
    )
