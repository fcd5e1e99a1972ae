"""Finished entries, which `entries.save` appends. They hold personal data, so they are pruned."""

from collections.abc import Collection
from datetime import datetime
from uuid import UUID

from sqlalchemy import Connection

from db.bulk import as_array, run
from domain.events import AggregateType

_KEPT = "aggregate_id = ANY(:ids) AND aggregate_type = :kind AND kept"


def stop_keeping(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> None:
    """Let the events that were kept for these aggregates' contradictions be pruned."""
    statement = f"UPDATE sync.history SET kept = false, record = NULL WHERE {_KEPT}"
    run(connection, statement, kind=kind, ids=as_array(ids))


def take_back_kept(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> list[int]:
    """Hand the kept events back to the workers as accepted, and return their ids.

    They keep their ids, so they apply in the order in which they came.
    """
    moved = "id, key, aggregate_type, aggregate_id, position, event, record, received_at"
    statement = f"""
        WITH kept AS (DELETE FROM sync.history WHERE {_KEPT} RETURNING *)
        INSERT INTO sync.set_aside ({moved}, origin, authority, state, rank, replayed_at, due_at)
        SELECT {moved}, 'kafka', 'accepted', 'pending', 1, now(), now() FROM kept
        RETURNING id
    """
    return list(run(connection, statement, kind=kind, ids=as_array(ids)).scalars())


def prune(connection: Connection, before: datetime, limit: int) -> int:
    """Remove old entries, and return how many.

    A row is deleted if its record would be stale or ignored, should it come again. Any other could
    come back as a dead letter, or apply because its versions were rewound. So its key stays,
    without its content.
    """
    statement = """
        WITH old AS (
            SELECT ctid, dead_at IS NULL AND NOT repeat
                AND coalesce(reason, '') NOT IN ('superseded', 'tombstone') AND NOT EXISTS (
                    SELECT FROM sync.aggregates WHERE id = aggregate_id AND (state->>'rewound')::boolean
                ) AS is_harmless
            FROM sync.history WHERE finished_at < :before AND event IS NOT NULL AND NOT kept
            ORDER BY finished_at LIMIT :limit FOR UPDATE SKIP LOCKED
        ), deleted AS (
            DELETE FROM sync.history WHERE ctid = ANY(ARRAY(SELECT ctid FROM old WHERE is_harmless))
        ), emptied AS (
            UPDATE sync.history SET event = NULL, record = NULL, correlation_id = NULL
            WHERE ctid = ANY(ARRAY(SELECT ctid FROM old WHERE NOT is_harmless))
        )
        SELECT count(*) FROM old
    """
    return int(run(connection, statement, before=before, limit=limit).scalar_one())
