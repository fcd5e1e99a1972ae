"""Stores sync states and care tickets. Hold the aggregates' lock."""

from collections.abc import Collection, Sequence
from uuid import UUID

from msgspec.structs import astuple
from sqlalchemy import Connection

from db.bulk import as_array, as_json, copy, new_ids, run, unnested, uuid_array
from domain.events import AggregateType
from domain.sync_state import SyncState

_COPIED = {
    **dict.fromkeys(("id", "external_id", "local_id"), "bytea"),
    "last_event_id": "uuid",
    "aggregate_type": "text",
    "last_applied_version": "int8",
    "last_event_at": "timestamptz",
    **dict.fromkeys(("status", "last_error"), "text"),
}
_TYPES = {
    "external_id": "uuid",
    "last_applied_version": "bigint",
    "last_event_id": "uuid",
    "last_event_at": "timestamptz",
    "status": "text",
    "last_error": "text",
}


def insert(connection: Connection, kind: AggregateType, states: Sequence[SyncState]) -> None:
    """Write the first sync states of new aggregates. It is quicker than `save`, and fails if one exists."""
    states = [state for state in states if state.last_event_id]
    rows = (
        (
            *(row_id, key := each.external_id.int.to_bytes(16), key, each.last_event_id),
            *(kind, each.last_applied_version, each.last_event_at, each.status, each.last_error),
        )
        for row_id, each in zip(new_ids(len(states)), states, strict=True)
    )
    if states:
        copy(connection, "identity.talent_sync_states", _COPIED, rows)


def save(connection: Connection, kind: AggregateType, states: Sequence[SyncState]) -> None:
    """Write the sync states. One with no last event makes no row, but clears what a dead letter left."""
    upsert = """
        INSERT INTO identity.talent_sync_states AS old (id, aggregate_type, external_id, local_id,
            last_applied_version, last_event_id, last_event_at, status, last_error)
        SELECT (CAST(:new_ids AS uuid[]))[row_number() OVER ()], :kind, external_id, external_id,
            last_applied_version, last_event_id, last_event_at, status, last_error
        FROM {new}
        ON CONFLICT (aggregate_type, external_id) DO UPDATE SET
            last_applied_version = excluded.last_applied_version,
            last_event_id = excluded.last_event_id, last_event_at = excluded.last_event_at,
            status = excluded.status, last_error = excluded.last_error, updated_at = now()
        WHERE (old.last_applied_version, old.last_event_id, old.last_error)
            IS DISTINCT FROM (excluded.last_applied_version, excluded.last_event_id, excluded.last_error)
    """
    # Given `= :kind`, a planner without statistics walks every row of that type.
    clear = """
        UPDATE identity.talent_sync_states SET status = 'Synced', last_error = NULL, updated_at = now()
        WHERE local_id = ANY(:ids) AND aggregate_type IS NOT DISTINCT FROM :kind AND last_error IS NOT NULL
    """
    if described := [state for state in states if state.last_event_id]:
        new, parameters = unnested(_TYPES, map(astuple, described))
        ids = uuid_array(new_ids(len(described)))
        run(connection, upsert.format(new=new), kind=kind, new_ids=ids, **parameters)
    if blank := [state.external_id for state in states if not state.last_event_id]:
        run(connection, clear, kind=kind, ids=as_array(blank))


def open_tickets(
    connection: Connection, user_ids: Collection[UUID]
) -> dict[tuple[UUID, UUID], UUID]:
    """Return the ids of the users' open tickets, by user and holder."""
    query = """
        SELECT id, user_id, holder_user_id FROM identity.care_tickets
        WHERE user_id = ANY(:ids) AND status = 'Open'
    """
    rows = run(connection, query, ids=as_array(user_ids))
    return {(row.user_id, row.holder_user_id): row.id for row in rows}


def save_tickets(
    connection: Connection, opened: Sequence[dict[str, object]], closed: Collection[UUID]
) -> None:
    statement = """
        WITH closed AS (
            UPDATE identity.care_tickets SET status = 'Closed', closed_at = now() WHERE id = ANY(:closed)
        )
        INSERT INTO identity.care_tickets (id, user_id, holder_user_id)
        SELECT id, user_id, holder_user_id FROM json_populate_recordset(NULL::identity.care_tickets, :opened)
    """
    run(connection, statement, opened=as_json(opened), closed=as_array(closed))
