"""The one module that writes the inbox. Hold an aggregate's lock to change its entries' states."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from uuid import UUID

import msgspec
from sqlalchemy import Connection

from db import aggregates
from db.bulk import as_array, as_json, copy, load, run
from db.tables.sync import READABLE, UNDECODED
from domain.events import NIL, Aggregate, AggregateType, Code
from domain.inbox import Arrival, Entry, Known, Outcome, admit
from domain.records import Record
from domain.users import Wait

MOST_READABLE = 100  # Set aside for one aggregate. Few pile up, since a snapshot supersedes them.

_ENTRY = ", ".join(Entry.__struct_fields__)
_SELECT = f"SELECT {_ENTRY} FROM sync.inbox"
_CHOSEN = "aggregate_id = ANY(:ids) AND aggregate_type = :kind"
# An inbox that was last analysed when empty makes every partial index look free. So each query is
# worded to fit just one of them, with `coalesce` to hide it from the others.
_DUE_AT = "coalesce(due_at)"
_MOVED = """
    id, key, aggregate_type, aggregate_id, position, code, error, received_at, dead_at
"""
_COPIED = {
    **dict.fromkeys(("key", "aggregate_id", "holder_id"), "bytea"),
    **dict.fromkeys(("aggregate_type", "source", "position", "state", "code", "error"), "text"),
    **dict.fromkeys(("repeat", "reuses_id", "urgent"), "bool"),
    **dict.fromkeys(("event", "record"), "bytea"),
}


def add(
    connection: Connection, arrivals: Sequence[Arrival], prefix: str = ""
) -> tuple[list[Arrival], list[Arrival]]:
    """Store what is new, in order, with `prefix` before each position. Returns it, and the rest."""
    places = [(each.event.aggregate_id, each.key) for each in arrivals]
    stored = _known(connection, places)
    dead_event_ids = set()
    if seen := stored and [each for each, at in zip(arrivals, places, strict=True) if at in stored]:
        keys = [
            (each, key) for each in seen for key in (each.record.fingerprint, each.key_of_a_reuse)
        ]
        stored |= _known(connection, [(each.event.aggregate_id, key) for each, key in keys])
        owners = {each.event.aggregate_id for each in seen}
        dead_event_ids = {
            each.event.id for each in sent_again(connection, owners, (each.entry for each in seen))
        }
    new, known = admit(arrivals, stored, dead_event_ids)

    sizes: dict[Aggregate, int] = defaultdict(int)
    rows = []
    for each in new:
        entry, event, encoded = each.entry, each.event, msgspec.json.encode(each.event)
        sizes[event.aggregate] = max(sizes[event.aggregate], len(encoded))
        ids = (each.key.bytes, event.aggregate_id.bytes, entry.holder_id and entry.holder_id.bytes)
        place = (event.aggregate_type, entry.source, prefix + each.record.position)
        state = (
            entry.state,
            entry.code,
            entry.error,
            entry.repeat,
            entry.reuses_id,
            entry.is_urgent,
        )
        rows.append((*ids, *place, *state, encoded, each.record.pack()))
    aggregates.add(connection, sizes)
    copy(connection, "sync.inbox", _COPIED, rows)
    return new, known


def _known(
    connection: Connection, places: list[tuple[UUID, UUID]]
) -> dict[tuple[UUID, UUID], Known]:
    """By aggregate and key. It is one statement, since entries move from one table to the other."""
    same = "WHERE (aggregate_id, key) = (place.aggregate_id, place.key)"
    query = f"""
        SELECT * FROM unnest(CAST(:ids AS uuid[]), CAST(:keys AS uuid[])) place (aggregate_id, key),
            LATERAL (
                SELECT id, position, (event->>'version')::bigint AS version FROM sync.history {same}
                UNION ALL SELECT id, position, (event->>'version')::bigint FROM sync.inbox {same}
            ) stored
        ORDER BY id DESC
    """
    ids, keys = as_array([each for each, _ in places]), as_array([each for _, each in places])
    rows = run(connection, query, ids=ids, keys=keys)
    return {(row.aggregate_id, row.key): Known(row.position, row.version) for row in rows}


def due(
    connection: Connection,
    kind: AggregateType,
    ids: Collection[UUID],
    limit: int,
    only: int | None = None,
) -> list[Entry]:
    """A pending entry comes even if it was put off, so that no later one can overtake it."""
    query = f"""
        {_SELECT} WHERE {_CHOSEN} AND {_DUE_AT} IS NOT NULL
            AND (state = 'pending' OR {_DUE_AT} <= statement_timestamp())
            {"AND id = :only" if only else ""}
        ORDER BY aggregate_id, id LIMIT :limit
    """
    entries = load(connection, Entry, query, kind=kind, ids=as_array(ids), limit=limit, only=only)
    return sorted(entries, key=lambda entry: entry.id)


def troubled(connection: Connection, ids: Collection[UUID]) -> set[UUID]:
    """Those that have an entry which is or was set aside. Few have, so the rest need no closer look."""
    query = """
        SELECT chosen FROM unnest(CAST(:ids AS uuid[])) chosen, LATERAL (
            SELECT FROM sync.inbox
            WHERE aggregate_id BETWEEN chosen AND chosen AND coalesce(code, state) <> 'pending'
            ORDER BY aggregate_id, key LIMIT 1
        ) one
    """
    return set(run(connection, query, ids=as_array(ids)).scalars())


def set_aside(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> list[Entry]:
    """Each aggregate's readable set-aside entries and its newest dead letter: it may have a million."""
    # Given `=`, a planner that knows one aggregate to own most entries walks them all by id.
    own = f"{_SELECT} WHERE aggregate_id BETWEEN chosen AND chosen AND aggregate_type = :kind"
    newest = "ORDER BY aggregate_id DESC, id DESC LIMIT"
    query = f"""
        SELECT aside.* FROM unnest(CAST(:ids AS uuid[])) chosen, LATERAL (
            ({own} AND {READABLE} {newest} {MOST_READABLE})
            UNION ALL ({own} AND coalesce(state) IN ('dead', 'replayed') {newest} 1)
        ) aside
    """
    return load(connection, Entry, query, kind=kind, ids=as_array(ids)) if ids else []


def sent_again(
    connection: Connection, ids: Collection[UUID], entries: Iterable[Entry]
) -> list[Entry]:
    """The dead letters with these entries' EventIds: of these aggregates, or of none."""
    query = f"""
        SELECT * FROM (
            SELECT {_ENTRY}, aggregate_id FROM sync.inbox
            WHERE code IS NOT NULL AND coalesce(state) <> 'waiting' AND event->>'id' = ANY(:event_ids)
            OFFSET 0
        ) letters WHERE aggregate_id = ANY(:ids)
    """
    event_ids = as_array({str(entry.event.id) for entry in entries})
    return load(connection, Entry, query, ids=as_array([*ids, NIL]), event_ids=event_ids)


def dead_letters(connection: Connection, ids: Collection[int]) -> list[Entry]:
    return [entry for entry in by_ids(connection, ids) if entry.state == "dead"]


def by_ids(connection: Connection, ids: Collection[int]) -> list[Entry]:
    query = f"{_SELECT} WHERE id = ANY(:ids) ORDER BY id"
    return load(connection, Entry, query, ids=as_array(ids))


def ids_of(connection: Connection, stored: Sequence[Arrival]) -> list[int]:
    query = """
        SELECT (SELECT max(id) FROM sync.inbox WHERE (aggregate_id, key) = (place.aggregate_id, place.key))
        FROM unnest(CAST(:ids AS uuid[]), CAST(:keys AS uuid[])) place (aggregate_id, key)
    """
    ids, keys = [each.event.aggregate_id for each in stored], [each.key for each in stored]
    return list(run(connection, query, ids=as_array(ids), keys=as_array(keys)).scalars())


def has_held(connection: Connection) -> bool:
    query = f"SELECT EXISTS (SELECT FROM sync.inbox WHERE state = 'dead' AND code = '{Code.HELD}')"
    return bool(run(connection, query).scalar())


def records(connection: Connection, ids: Collection[int]) -> dict[int, Record]:
    query = "SELECT id, record FROM sync.inbox WHERE id = ANY(:ids)"
    return {row.id: Record.unpack(row.record) for row in run(connection, query, ids=as_array(ids))}


def with_pending_entries(connection: Connection, ids: Collection[UUID]) -> set[UUID]:
    query = f"""
        SELECT DISTINCT aggregate_id FROM sync.inbox
        WHERE aggregate_id = ANY(:ids) AND {_DUE_AT} IS NOT NULL AND state IN ('pending', 'replayed')
    """
    return set(run(connection, query, ids=as_array(ids)).scalars())


def save(connection: Connection, outcomes: Collection[Outcome]) -> None:
    """At most one outcome for each entry. Only a dead letter or a kept event keeps its bytes.

    Those that end alike move together. Any other looks its outcome up by id: a join would be planned for
    an empty inbox, and be quadratic.
    """
    finish = f"""
        WITH finished AS (DELETE FROM sync.inbox WHERE id = ANY(:ids) RETURNING *)
        INSERT INTO sync.history
            ({_MOVED}, source, repeat, event, record, state, action, reason, kept, changes)
        SELECT {_MOVED}, source, repeat, CASE WHEN :erased THEN (event::jsonb - 'user')::json ELSE event END,
            CASE WHEN (dead_at IS NOT NULL OR :kept) AND NOT :erased THEN record END,
            :state, :action, :reason, :kept, nullif(CAST(:changes AS jsonb), 'null')
        FROM finished
    """
    update = """
        UPDATE sync.inbox old SET urgent = false,
            (state, source, attempts, code, error, waits_for, holder_id, changes, event, replayed_at,
                due_at, dead_at) = (
                SELECT new.state, new.source, new.attempts, new.code, new.error, new.waits_for, new.holder_id,
                    new.changes,
                    CASE new.state WHEN 'replayed' THEN new.event ELSE old.event END,
                    CASE new.state WHEN 'replayed' THEN now() ELSE old.replayed_at END,
                    now() + delay * interval '1 second',
                    CASE WHEN is_new_dead_letter THEN now() ELSE old.dead_at END
                FROM jsonb_to_record(CAST(:rows AS jsonb) -> old.id::text)
                        outcome (entry jsonb, delay float, is_new_dead_letter boolean),
                    jsonb_populate_record(NULL::sync.inbox, entry) new
            )
        WHERE id = ANY(:ids)
    """
    alike, still_open = defaultdict(list), {}
    for each in outcomes:
        if (entry := each.entry).is_open:
            still_open[entry.id] = each
        else:
            alike[entry.state, each.action, each.reason, each.is_kept, entry.changes].append(
                entry.id
            )
    for (state, action, reason, kept, changes), ids in alike.items():
        end = {"state": state, "action": action, "reason": reason, "changes": as_json(changes)}
        run(connection, finish, ids=as_array(ids), kept=kept, erased=reason == "erased", **end)
    if still_open:
        run(connection, update, ids=as_array(still_open), rows=as_json(still_open))


def lock_undecoded(connection: Connection, after: int, limit: int) -> dict[int, Record]:
    """The records of dead letters whose schema could not be had."""
    query = f"""
        SELECT id, record FROM sync.inbox WHERE id > :after AND {UNDECODED}
        ORDER BY id LIMIT :limit FOR UPDATE SKIP LOCKED
    """
    rows = run(connection, query, after=after, limit=limit)
    return {row.id: Record.unpack(row.record) for row in rows}


def replace_records(connection: Connection, records: Mapping[int, Record]) -> None:
    for key, record in records.items():
        run(
            connection,
            "UPDATE sync.inbox SET record = :record WHERE id = :id",
            id=key,
            record=record.pack(),
        )


def take_back_kept(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> list[int]:
    """Accept the kept events. Their ids stay, so they apply in the order that they came."""
    statement = f"""
        WITH kept AS (DELETE FROM sync.history WHERE {_CHOSEN} AND kept RETURNING *)
        INSERT INTO sync.inbox ({_MOVED}, event, record, source, state, repeat, urgent, replayed_at)
        SELECT {_MOVED}, event, record, 'accept', 'pending', false, true, now() FROM kept
        RETURNING id
    """
    return list(run(connection, statement, kind=kind, ids=as_array(ids)).scalars())


def put_off(
    connection: Connection, kind: AggregateType, ids: Collection[UUID], seconds: float
) -> set[UUID]:
    """Those of the aggregates that had an entry due, and so need a later task.

    All their entries move to one time. Any other task for them then finds nothing due, and ends.
    """
    later = "now() + :seconds * interval '1 second'"
    statement = f"""
        UPDATE sync.inbox SET due_at = {later}
        WHERE aggregate_type = :kind AND {_DUE_AT} < {later} AND aggregate_id = ANY(ARRAY(
            SELECT aggregate_id FROM sync.inbox WHERE {_CHOSEN} AND {_DUE_AT} <= statement_timestamp()
        ))
        RETURNING aggregate_id
    """
    return set(run(connection, statement, kind=kind, ids=as_array(ids), seconds=seconds).scalars())


def waits(connection: Connection, after: str, limit: int) -> list[Wait]:
    query = """
        SELECT DISTINCT waits_for, code, holder_id FROM sync.inbox WHERE waits_for > :after
        ORDER BY waits_for FETCH FIRST :limit ROWS WITH TIES
    """
    return load(connection, Wait, query, after=after, limit=limit)


def waiting_for(connection: Connection, causes: Collection[str]) -> list[int]:
    """The entries that wait for these company ids and numbers, dead letters too."""
    query = "SELECT array_agg(id ORDER BY id) FROM sync.inbox WHERE waits_for = ANY(:causes)"
    return run(connection, query, causes=as_array(causes)).scalar() or []


def wake(connection: Connection, ids: Collection[int]) -> list[Aggregate]:
    return _make_due(
        connection, ", waits_for = NULL", "id = ANY(:ids)", len(ids), ids=as_array(ids)
    )


def reclaim(connection: Connection, urgent: bool, older_than: float, limit: int) -> list[Aggregate]:
    """Work that fell due more than so many seconds ago. It is due anew, as its new task is sent."""
    where = "urgent = :urgent AND due_at < now() - :age * interval '1 second'"
    return _make_due(connection, "", where, limit, urgent=urgent, age=older_than)


def _make_due(
    connection: Connection, also: str, where: str, limit: int, **parameters: object
) -> list[Aggregate]:
    """It changes no state, so it needs no aggregate's lock. An entry that a task is writing is skipped."""
    statement = f"""
        UPDATE sync.inbox SET due_at = now(){also} WHERE id = ANY(ARRAY(
            SELECT id FROM sync.inbox WHERE {where} LIMIT :limit FOR UPDATE SKIP LOCKED
        ))
        RETURNING aggregate_type, aggregate_id
    """
    return [(kind, key) for kind, key in run(connection, statement, limit=limit, **parameters)]
