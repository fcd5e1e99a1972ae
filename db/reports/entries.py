"""Follows entries wherever they are now: in the queue, set aside, or in the history."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection

from db import audit, queue
from db.audit import AuditEntry
from db.bulk import as_array, load, run
from db.tables.sync import HANDLED
from domain.changes import Effect
from domain.events import NIL, Aggregate, AggregateType, Code, Event

MOST_EVENTS = 200

Fate = Literal["applied", "failed_again", "waiting", "queued", "skipped", "discarded"]


@dataclass(frozen=True)
class Changed:
    """Names what an entry changed. It has no values, and so no personal data."""

    effects: list[Effect] = field(default_factory=list)
    fields: list[str] = field(default_factory=list)
    granted: list[str] = field(default_factory=list)
    revoked: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class EntryState:
    """Describes an entry, open or finished, to an operator. It holds no personal data."""

    id: int  # While `state` is `dead`, this is a dead letter's id.
    aggregate_type: AggregateType
    external_id: UUID | None  # Null if the record names no aggregate.
    source: str
    position: str
    state: str
    attempts: int | None
    action: str | None
    reason: str | None  # Why it was skipped.
    code: Code | None
    error: str | None
    changes: Changed | None  # Release 0.1.0 recorded none.
    received_at: datetime
    due_at: datetime | None
    finished_at: datetime | None
    since: datetime  # When it became a dead letter, or else when it came.


@dataclass(frozen=True)
class EntryRow(EntryState):
    event: Event  # It is not masked.


# The columns of `EntryState`, from those of `_all_entries`.
_DESCRIBED = f"""
    *, nullif(aggregate_id, '{NIL}') AS external_id, coalesce(dead_at, received_at) AS since,
    CASE authority WHEN 'correction' THEN CASE origin WHEN 'import' THEN 'repair' ELSE 'replay' END
        WHEN 'reread' THEN 'reread' WHEN 'accepted' THEN 'accept' ELSE origin END AS source
"""


class _WithEvent(Struct):
    event: Event


@dataclass(frozen=True)
class FateGroup:
    fate: Fate
    why: str | None
    count: int
    first_ids: list[int]


class ActionTally(Struct, frozen=True):
    action: str
    cause: str | None  # The reason for a skip, or the code of what is set aside.
    count: int


def _all_entries(where: str, *, finished: str = "true", queued: Collection[str] = ("true",)) -> str:
    """Return SQL for the entries of all three tables, with the same columns.

    `finished` and `queued` are further conditions, which let the history and the queue use an index.
    """
    shared = (
        "id, aggregate_type, aggregate_id, received_at, origin, authority, position, event, state"
    )
    judged = f"{shared}, code, error, changes, dead_at"
    body = """
        LATERAL (SELECT convert_from(entry, 'UTF8')::json) entry (body), LATERAL (
            SELECT coalesce(body->>'origin', 'kafka'), coalesce(body->>'authority', 'ordinary'),
                body->>'position', body->'event', 'pending'
        ) fields (origin, authority, position, event, state)
    """
    parts = [
        f"""SELECT {judged}, attempts, due_at, NULL AS action, NULL AS reason,
            NULL::timestamptz AS finished_at FROM sync.set_aside WHERE {where}""",
        f"""SELECT {judged}, NULL, NULL, action, reason, finished_at
            FROM sync.history WHERE {where} AND {finished}""",
        *(
            f"""SELECT {shared}, NULL, NULL, NULL, NULL, 0, due_at, NULL, NULL, NULL
            FROM sync.queue, {body} WHERE {where} AND {lane}"""
            for lane in queued
        ),
    ]
    return " UNION ALL ".join(parts)


def _with_id(key: str) -> str:
    """Return SQL for the entry whose id is the SQL expression `key`."""
    return _all_entries(f"id = {key}", finished=HANDLED, queued=queue.LANES)


def by_id(connection: Connection, entry_id: int) -> EntryState | None:
    """Return an open entry, or a finished one that was once set aside or handed back."""
    query = f"SELECT {_DESCRIBED} FROM ({_with_id(':id')}) entry"
    return next(iter(load(connection, EntryState, query, id=entry_id)), None)


def of_aggregate(
    connection: Connection, kind: AggregateType, key: UUID
) -> tuple[list[EntryRow], int]:
    """Return the open entries and the newest of the rest, oldest first, and how many are left out."""
    where = "aggregate_id = :id AND aggregate_type = :kind"
    own = _all_entries(where, finished="event->'kind' IS NOT NULL")
    query = f"""
        SELECT {_DESCRIBED} FROM (
            SELECT * FROM ({own}) own ORDER BY finished_at IS NOT NULL, id DESC LIMIT {MOST_EVENTS}
        ) kept ORDER BY id
    """
    rows = load(connection, EntryRow, query, kind=kind, id=key)
    if len(rows) < MOST_EVENTS:
        return rows, 0
    total = run(connection, f"SELECT count(*) FROM ({own}) own", kind=kind, id=key)
    return rows, total.scalar_one() - len(rows)


def newest_snapshots(connection: Connection, ids: Collection[UUID]) -> dict[Aggregate, Event]:
    """Return each aggregate's newest stored snapshot, for those of whom PIN has no row."""
    own = _all_entries("aggregate_id = chosen", finished="event IS NOT NULL")
    query = f"""
        SELECT event FROM unnest(CAST(:ids AS uuid[])) chosen, LATERAL ({own} LIMIT {MOST_EVENTS}) own
        WHERE event->>'kind' = 'Upserted' ORDER BY id
    """
    rows = load(connection, _WithEvent, query, ids=as_array(ids)) if ids else []
    return {each.event.aggregate: each.event for each in rows}


def letter_ids(connection: Connection, key: UUID) -> list[int]:
    """Return the ids of the aggregate's dead letters, open and closed."""
    own = _all_entries("aggregate_id = :id AND dead_at IS NOT NULL", queued=())
    query = f"SELECT id FROM ({own}) own ORDER BY id DESC LIMIT {MOST_EVENTS}"
    return list(run(connection, query, id=key).scalars())


def ever_dead(connection: Connection, ids: Collection[int]) -> set[int]:
    """Return those of the ids that are, or once were, a dead letter's."""
    query = f"""
        SELECT id FROM unnest(CAST(:ids AS bigint[])) chosen, LATERAL ({_with_id("chosen")}) entry
        WHERE dead_at IS NOT NULL
    """
    return set(run(connection, query, ids=as_array(ids)).scalars())


def fates(connection: Connection, entry: AuditEntry) -> list[FateGroup]:
    """Count the fates of the events that a request handed back. A replaced one counts as its successor.

    `why` is still a code, or the reason for a skip.
    """
    parts, parameters = audit.of_request(entry)
    query = f"""
        WITH handed AS (
            SELECT CAST(jsonb_array_elements(
                coalesce(details->'dead_letters', '[]') || coalesce(details->'successors', '[]')
            ) AS bigint) AS handed_id, details->'successors' IS NOT NULL AS replaces FROM {parts}
        )
        SELECT
            CASE state WHEN 'dead' THEN 'failed_again' WHEN 'pending' THEN 'queued'
                WHEN 'replayed' THEN 'queued' ELSE state END AS fate,
            CASE WHEN state IN ('dead', 'waiting') THEN code ELSE reason END AS why,
            count(*), (array_agg(id ORDER BY id))[1:10] AS first_ids
        FROM handed, LATERAL ({_with_id("handed_id")}) entry
        WHERE NOT (replaces AND reason IS NOT DISTINCT FROM 'replaced')
        GROUP BY fate, why ORDER BY count DESC
    """
    return load(connection, FateGroup, query, **parameters)


def count_unfinished_imports(connection: Connection) -> int:
    """Count the imported entries that the workers can try now. An interrupted run may have stored some."""
    query = f"""
        SELECT (SELECT count(*) FROM sync.queue WHERE NOT urgent AND {queue.ABOVE_FLOOR})
            + (SELECT count(*) FROM sync.set_aside WHERE due_at <= now() AND origin = 'import')
    """
    return int(run(connection, query).scalar_one())


def import_results(connection: Connection, since: datetime, prefix: str) -> list[ActionTally]:
    """Count what became of the records, stored since that time, whose positions start with `prefix`."""
    own = _all_entries(
        "starts_with(position, :prefix)",
        # A task's transaction, whose start is `finished_at`, may have begun a little earlier.
        finished="finished_at >= CAST(:since AS timestamptz) - interval '1 minute' AND event IS NOT NULL",
        queued=[f"NOT urgent AND {queue.ABOVE_FLOOR}"],
    )
    query = f"""
        SELECT coalesce(action, CASE state WHEN 'dead' THEN 'refused' ELSE state END) AS action,
            CASE WHEN action IS NULL THEN code ELSE reason END AS cause, count(*)
        FROM ({own}) own GROUP BY 1, 2 ORDER BY 1, 2
    """
    return load(connection, ActionTally, query, since=since, prefix=prefix)
