"""The queue of new entries. Each is written once, and deleted by the task that judges it."""

from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple
from uuid import UUID

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from db import floors
from db.aggregates import USUAL_BYTES
from db.bulk import BATCH_BYTES, as_array, copy, fetch, run, within_bytes
from domain.duplicates import Identity
from domain.entries import Arrival, Entry
from domain.events import Aggregate, AggregateType

# Each lane has its own index on `id`, so that a large import does not hide the live events.
LANES = ("urgent", "NOT urgent")
ABOVE_FLOOR = f"id >= {floors.floor_of('sync.queue')}"
EVENT = "(convert_from(entry, 'UTF8')::json->'event')"  # For operators' searches.


_OF_AGGREGATES = "aggregate_id = ANY(:ids) AND aggregate_type = :kind"
_COLUMNS = {
    **dict.fromkeys(("aggregate_id", "key", "entry", "record"), "bytea"),
    "aggregate_type": "text",
    "urgent": "bool",
}
_decode = msgspec.json.Decoder(Entry).decode

Places = Mapping[int, str]  # The `ctid` of each entry's row. It stays right while we hold the row.


class Taken(NamedTuple):
    entries: list[Entry]  # In the order of arrival.
    busy: set[UUID]  # The aggregates that another task is working on.
    places: Places
    large: dict[int, int]  # The stored bytes of each unusually large entry.
    is_cut: bool  # Whether more entries may be queued than fitted.


def add(connection: Connection, arrivals: Sequence[Arrival], by_aggregate: bool = False) -> None:
    """Append the entries. `by_aggregate` keeps only each aggregate's own order, and sorts the rest.

    A task for a range of ids then finds its entries on a few pages.
    """
    encode = msgspec.json.encode
    rows = (
        (
            (entry := each.entry).event.aggregate_id.int.to_bytes(16),
            entry.key.int.to_bytes(16),
            encode(entry),
            each.record.pack(),
            entry.event.aggregate_type,
            entry.is_urgent,
        )
        for each in arrivals
    )
    if arrivals:
        ordered = sorted(rows, key=itemgetter(0)) if by_aggregate else rows
        copy(connection, "sync.queue", _COLUMNS, ordered)


def try_take(
    connection: Connection, kind: AggregateType, ids: Collection[UUID], limit: int
) -> Taken:
    """Lock the aggregates' queued entries without waiting, and return them.

    An aggregate is left out if another task has locked any of its entries. That keeps its events in
    order, even before it has a row in `sync.aggregates` to lock. Only the task that has the first
    entry locks the others, so that two tasks cannot each make the other give up.
    """
    head = f"""
        SELECT ctid, aggregate_id, id, octet_length(entry) + octet_length(record) AS size
        FROM sync.queue WHERE {_OF_AGGREGATES} ORDER BY aggregate_id, id LIMIT :limit
    """
    query = f"""
        SELECT head.id, size, received_at, entry, place, CASE WHEN entry IS NULL THEN head.aggregate_id END
        FROM (
            SELECT *, first_value(ctid) OVER (PARTITION BY aggregate_id ORDER BY id ROWS UNBOUNDED PRECEDING)
            FROM ({within_bytes(head, "aggregate_id, id")}) rows
        ) head LEFT JOIN LATERAL (
            SELECT received_at, entry, ctid::text AS place FROM sync.queue WHERE ctid = head.ctid AND (
                head.ctid = first_value
                OR EXISTS (SELECT FROM sync.queue WHERE ctid = first_value FOR UPDATE SKIP LOCKED)
            ) FOR UPDATE SKIP LOCKED
        ) locked ON true
    """
    rows = fetch(connection, query, kind=kind, ids=as_array(ids), limit=limit)
    entries, busy, places, large, total = [], set(), {}, {}, 0
    for id, size, received_at, body, place, busy_id in rows:
        total += size
        if size > USUAL_BYTES:
            large[id] = size
        if busy_id:
            busy.add(busy_id)
        else:
            entries.append(replace(_decode(body), id=id, received_at=received_at))
            places[id] = place
    entries.sort(key=attrgetter("id"))
    if busy:
        entries = [each for each in entries if each.event.aggregate_id not in busy]
    is_cut = len(rows) == limit or total >= BATCH_BYTES
    return Taken(entries, busy, places, large, is_cut)


def with_ids(columns: str) -> str:
    """Return SQL for the queued entries whose id is among `:ids`."""
    return " UNION ALL ".join(
        f"(SELECT {columns} FROM sync.queue WHERE {lane} AND id = ANY(:ids) ORDER BY id)"
        for lane in LANES
    )


def just_added(connection: Connection, ids: Collection[int]) -> Places:
    """Return the places of entries that this transaction has added.

    Another entry may have one of these ids, if someone has restarted the sequence.
    """
    query = f"""
        SELECT id, ctid::text FROM ({with_ids("id, ctid, xmin")}) entries
        WHERE xmin = CAST(pg_current_xact_id() AS xid)
    """
    return dict(fetch(connection, query, ids=as_array(ids))) if ids else {}


def remove(connection: Connection, places: Places) -> None:
    """Delete entries that this transaction has locked or added."""
    statement = "DELETE FROM sync.queue WHERE ctid = ANY(CAST(:places AS tid[]))"
    if places:
        run(connection, statement, places=as_array(places.values()))


def newest_ids(connection: Connection, owners: Collection[UUID]) -> dict[Identity, int]:
    """Return the id of the newest queued entry under each identity of these aggregates."""
    query = (
        "SELECT aggregate_id, key, id FROM sync.queue WHERE aggregate_id = ANY(:ids) ORDER BY 1, 3"
    )
    return {(owner, key): id for owner, key, id in fetch(connection, query, ids=as_array(owners))}


def replace_used_ids(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> None:
    """Give the aggregates' entries new ids, in the same order, if a set-aside entry has one of theirs.

    That happens to entries that were stored while the sequence was behind.
    """
    statement = f"""
        WITH moved AS (
            DELETE FROM sync.queue WHERE {_OF_AGGREGATES} AND EXISTS (
                SELECT FROM sync.queue JOIN sync.set_aside USING (id) WHERE queue.aggregate_id = ANY(:ids)
            ) RETURNING *
        )
        INSERT INTO sync.queue (received_at, {", ".join(_COLUMNS)})
        SELECT received_at, {", ".join(_COLUMNS)} FROM moved ORDER BY received_at, id
    """
    run(connection, statement, kind=kind, ids=as_array(ids))


def last_id(connection: Connection) -> int:
    return int(run(connection, f"SELECT {floors.last_id('sync.queue')}").scalar_one())


def reclaim(connection: Connection, urgent: bool, older_than: float, limit: int) -> list[Aggregate]:
    """Reset the due time of entries overdue by `older_than` seconds, and return their aggregates."""
    lane = f"FROM sync.queue WHERE {LANES[not urgent]} AND {ABOVE_FLOOR}"
    cutoff = "now() - :age * interval '1 second'"
    # Ids rise with time, so the search can stop at the first entry that arrived after the cutoff.
    end = f"(SELECT id {lane} AND received_at >= {cutoff} ORDER BY id LIMIT 1)"
    statement = f"""
        UPDATE sync.queue SET due_at = now() WHERE ctid = ANY(ARRAY(
            SELECT ctid {lane} AND id < coalesce({end}, {2**63 - 1}) AND due_at < {cutoff}
            ORDER BY id LIMIT :limit FOR UPDATE SKIP LOCKED
        ))
        RETURNING aggregate_type, aggregate_id
    """
    return fetch(connection, statement, age=older_than, limit=limit)


def raise_floor(connection: Connection) -> None:
    floors.raise_floor(connection, "sync.queue", *LANES)
