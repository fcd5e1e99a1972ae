"""Moves entries between their three tables: the queue, the set-aside entries and the history."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from msgspec.json import encode
from msgspec.structs import replace
from sqlalchemy import Connection

from db import queue, sequences, set_aside
from db.bulk import as_array, copy, fetch, now, run
from domain.duplicates import FirstRecord, Identity, identity_of, split_known
from domain.entries import Arrival, Entry, Outcome
from domain.events import AggregateType
from domain.records import Record

_SHARED = {
    **dict.fromkeys(("id", "version", "timestamp"), "int8"),
    **dict.fromkeys(("key", "aggregate_id", "event", "changes", "record"), "bytea"),
    **dict.fromkeys(("aggregate_type", "origin", "authority", "position"), "text"),
    **dict.fromkeys(("state", "code", "error"), "text"),
    "repeat": "bool",
    **dict.fromkeys(("received_at", "dead_at"), "timestamptz"),
}
_HISTORY = _SHARED | {"action": "text", "reason": "text", "correlation_id": "text"}
_SET_ASIDE = _SHARED | {
    **dict.fromkeys(("reuses_id", "blocks", "approved"), "bool"),
    "first_id": "int8",
    "attempts": "int4",
    "rank": "int2",
    "waits_for": "text",
    "holder_id": "uuid",
    **dict.fromkeys(("replayed_at", "due_at"), "timestamptz"),
}


def add_unless_known(
    connection: Connection, arrivals: Sequence[Arrival]
) -> tuple[list[Arrival], list[Arrival]]:
    """Queue an operator's records that add something. Return those, and the rest.

    The bridge queues every record, and leaves R1 to the task. An operator is told at once.
    """
    owners = {each.event.aggregate_id for each in arrivals}
    # The queue is read first, since entries move on from there.
    seen = set(queue.newest_ids(connection, owners))
    seen |= first_records(connection, [identity_of(each.entry) for each in arrivals]).keys()
    again = [each.entry for each in arrivals if identity_of(each.entry) in seen] if seen else []
    letters = set_aside.letters_sent_again(connection, owners, again) if again else []
    new, known = split_known(arrivals, seen, {each.event.id for each in letters})
    sequences.catch_up(connection)
    queue.add(connection, new)
    return new, known


def first_records(
    connection: Connection, identities: Sequence[Identity]
) -> dict[Identity, FirstRecord]:
    """Return the first record that was judged under each of the identities that has had one."""
    same = "WHERE (aggregate_id, key) = (wanted.owner, wanted.key)"
    query = f"""
        SELECT owner, key, position, version, origin
        FROM unnest(CAST(:owners AS uuid[]), CAST(:keys AS uuid[])) wanted (owner, key), LATERAL (
            SELECT id, position, version, origin FROM sync.history {same}
            UNION ALL SELECT id, position, version, origin FROM sync.set_aside {same}
        ) stored
        ORDER BY id DESC
    """
    owners = as_array([owner for owner, _ in identities])
    keys = as_array([key for _, key in identities])
    rows = fetch(connection, query, owners=owners, keys=keys) if identities else ()
    return {(owner, key): FirstRecord(*first) for owner, key, *first in rows}


def records(connection: Connection, ids: Collection[int]) -> dict[int, Record]:
    """Return the original records of these open entries."""
    return {key: Record.unpack(each) for key, each in _packed_records(connection, ids).items()}


def _packed_records(connection: Connection, ids: Collection[int]) -> dict[int, bytes]:
    query = f"""
        SELECT id, record FROM sync.set_aside WHERE id = ANY(:ids) UNION ALL {queue.with_ids("id, record")}
    """
    return dict(fetch(connection, query, ids=as_array(ids))) if ids else {}


def save(
    connection: Connection, outcomes: Mapping[int, Outcome], queued: queue.Places
) -> list[Outcome]:
    """Store each entry in the table for its new state, and remove it from where it was.

    `outcomes` are by the entry's id. The `queued` entries leave the queue, with an outcome or without.
    Return the outcomes of the entries that are now set aside.
    """
    # The original bytes stay for an open entry, and for one that was a dead letter.
    keeping = [
        key
        for key, each in outcomes.items()
        if each.entry.is_open or (each.entry.dead_at and each.reason != "erased")
    ]
    packed = _packed_records(connection, keeping)

    queue.remove(connection, queued)
    moved = list(outcomes.values())
    if were_aside := outcomes.keys() - queued.keys():
        # Any task may close a letter that names no aggregate. The one that deletes its row moves it.
        statement = "DELETE FROM sync.set_aside WHERE id = ANY(:ids) RETURNING id"
        lost = were_aside - set(run(connection, statement, ids=as_array(were_aside)).scalars())
        moved = [each for each in moved if each.entry.id not in lost]
    still_open = [each for each in moved if each.entry.is_open]
    finished = [each for each in moved if not each.entry.is_open] if still_open else moved
    if finished:
        rows = (_history_row(each, packed.get(each.entry.id)) for each in finished)
        copy(connection, "sync.history", _HISTORY, rows)
    if still_open:
        moment = now(connection)
        rows = (_set_aside_row(each, packed[each.entry.id], moment) for each in still_open)
        copy(connection, "sync.set_aside", _SET_ASIDE, rows)
    return still_open


def _shared_values(entry: Entry, record: bytes | None) -> tuple[Any, ...]:
    event = entry.event
    return (
        entry.id,
        event.version,
        entry.timestamp,
        entry.key.int.to_bytes(16),
        event.aggregate_id.int.to_bytes(16),
        encode(event),
        entry.changes and encode(entry.changes),
        record,
        event.aggregate_type,
        entry.origin,
        entry.authority,
        entry.position,
        entry.state,
        entry.code,
        entry.error,
        entry.repeat,
        entry.received_at,
        entry.dead_at,
    )


def _history_row(outcome: Outcome, record: bytes | None) -> tuple[Any, ...]:
    entry = outcome.entry
    if outcome.reason == "erased":
        entry = replace(entry, event=replace(entry.event, user=None))
    own = (outcome.action, outcome.reason, entry.event.correlation_id)
    return _shared_values(entry, record) + own


def _set_aside_row(outcome: Outcome, record: bytes, moment: datetime) -> tuple[Any, ...]:
    entry = replace(outcome.entry, dead_at=moment) if outcome.is_new_dead_letter else outcome.entry
    if outcome.reason == "erased":
        record = Record.unpack(record).emptied().pack()
    return (
        *_shared_values(entry, record),
        entry.reuses_id,
        entry.blocks,
        entry.approved,
        entry.first_id,
        entry.attempts,
        set_aside.rank(entry),
        entry.waits_for,
        entry.holder_id,
        moment if entry.state == "replayed" else entry.replayed_at,
        None if outcome.delay is None else moment + timedelta(seconds=outcome.delay),
    )


def awaiting_a_task(connection: Connection, ids: Collection[UUID]) -> set[UUID]:
    """Return the aggregates that have a new or a replayed entry which no task has tried yet."""
    query = """
        SELECT chosen FROM unnest(CAST(:ids AS uuid[])) chosen, LATERAL (
            SELECT FROM sync.queue WHERE aggregate_id = chosen UNION ALL
            (SELECT FROM sync.set_aside WHERE aggregate_id = chosen AND due_at IS NOT NULL
                AND state = 'replayed' ORDER BY rank DESC, id)
            LIMIT 1
        ) untried
    """
    return {key for (key,) in fetch(connection, query, ids=as_array(ids))}


def put_off(
    connection: Connection, kind: AggregateType, ids: Collection[UUID], seconds: float
) -> set[UUID]:
    """Make the aggregates' entries due later. Return those that had one due, and so need a later task.

    All of an aggregate's entries move to one time. Any other task for it then finds nothing due,
    and ends, so only one task waits for it.
    """
    own = "aggregate_id = ANY(:ids) AND aggregate_type = :kind"
    later = "now() + :seconds * interval '1 second'"
    moves = [
        f"""
        UPDATE {table} SET due_at = {later} WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM {table} WHERE {own} AND due_at < {later}
                AND aggregate_id IN (TABLE due) FOR UPDATE SKIP LOCKED
        ))
        """
        for table in ("sync.queue", "sync.set_aside")
    ]
    statement = f"""
        WITH due AS (
            SELECT aggregate_id FROM sync.queue WHERE {own} AND due_at <= statement_timestamp() UNION
            SELECT aggregate_id FROM sync.set_aside WHERE {own} AND due_at <= statement_timestamp()
        ), queued AS ({moves[0]}), aside AS ({moves[1]})
        TABLE due
    """
    if not ids:
        return set()
    rows = fetch(connection, statement, kind=kind, ids=as_array(ids), seconds=seconds)
    return {key for (key,) in rows}
