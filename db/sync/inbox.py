"""The inbox as a task sees it. Hold the aggregates' lock."""

from collections import defaultdict
from collections.abc import Collection
from uuid import UUID

from sqlalchemy import Connection, text

from db.common.rows import as_array, as_json, load
from domain.decide import Entry
from domain.events import NIL, AggregateType
from domain.verdicts import Verdict

_COLUMNS = ", ".join(name for name in Entry.__struct_fields__ if name != "due")
_OPEN = "aggregate_id = ANY(:ids) AND aggregate_type = :kind AND finished_at IS NULL"


def entries(
    connection: Connection,
    kind: AggregateType,
    ids: Collection[UUID],
    limit: int,
    only: int | None = None,
) -> dict[UUID, list[Entry]]:
    """The first `limit` due events, or `only` one, and whatever their aggregates have set aside."""
    due = "due_at <= statement_timestamp() AND (:only IS NULL OR id = :only)"
    query = f"""
        SELECT {_COLUMNS}, due FROM (
            SELECT {_COLUMNS}, aggregate_id,
                ({due} AND count(*) FILTER (WHERE {due}) OVER (ORDER BY id) <= :limit) IS TRUE AS due
            FROM sync.inbox WHERE {_OPEN}
        ) open
        WHERE due OR (code IS NOT NULL AND aggregate_id <> '{NIL}') ORDER BY id
    """
    found = defaultdict(list)
    for entry in load(
        connection, Entry, query, kind=kind, ids=as_array(ids), limit=limit, only=only
    ):
        found[entry.event.aggregate_id].append(entry)
    return {key: each for key, each in found.items() if any(entry.due for entry in each)}


def due_ids(connection: Connection, kind: AggregateType, key: UUID) -> list[int]:
    query = (
        f"SELECT id FROM sync.inbox WHERE {_OPEN} AND due_at <= now() ORDER BY code IS NOT NULL, id"
    )
    return list(connection.scalars(text(query), {"kind": kind, "ids": as_array([key])}))


def with_pending_events(connection: Connection, ids: Collection[UUID]) -> set[UUID]:
    query = """
        SELECT aggregate_id FROM sync.inbox
        WHERE aggregate_id = ANY(:ids) AND finished_at IS NULL AND state = 'pending'
    """
    return set(connection.scalars(text(query), {"ids": as_array(ids)}))


def record(connection: Connection, verdicts: Collection[Verdict]) -> None:
    """A finished row keeps why it was once set aside, and its bytes if it was a dead letter."""
    connection.execute(
        text("""
            UPDATE sync.inbox old SET
                state = new.state,
                action = new.action,
                reason = new.reason,
                code = coalesce(new.code, old.code),
                error = coalesce(new.error, old.error),
                attempts = coalesce(new.attempts, old.attempts),
                waits_for = new.waits_for,
                holder_id = new.holder_id,
                due_at = now() + new.delay * interval '1 second',
                dead_at = CASE WHEN new.new_letter THEN now() ELSE old.dead_at END,
                finished_at = CASE WHEN new.code IS NULL THEN now() END,
                record = CASE WHEN new.code IS NOT NULL OR old.dead_at IS NOT NULL THEN old.record END
            FROM json_to_recordset(:verdicts) AS new(
                id bigint, state text, action text, reason text, code text, error text, attempts int,
                delay float, waits_for text, holder_id uuid, new_letter boolean
            )
            WHERE old.id = new.id
        """),
        {"verdicts": as_json(list(verdicts))},
    )
