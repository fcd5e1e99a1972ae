"""Putting records into the inbox, each once."""

from collections.abc import Sequence
from uuid import UUID

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, text

from db.common.rows import as_array, as_json, load
from domain.events import AggregateType, Event
from domain.records import Record, Source, inbox_key


class Arrival(Struct, frozen=True):
    key: UUID
    aggregate_type: AggregateType
    aggregate_id: UUID
    position: str
    event: Event
    record: bytes
    repeat: bool = False


class _Placed(Struct, frozen=True):
    key: UUID
    position: str


def arrival(record: Record, event: Event) -> Arrival:
    return Arrival(
        inbox_key(record, event),
        event.aggregate_type,
        event.aggregate_id,
        record.position,
        event,
        msgspec.msgpack.encode(record),
    )


def unpack(record: bytes | memoryview) -> Record:
    return msgspec.msgpack.decode(record, type=Record)


def store(
    connection: Connection, arrivals: Sequence[Arrival], source: Source
) -> tuple[list[Arrival], list[Arrival]]:
    """Store what is new, in order. Returns those stored, and those that were there already.

    A second record with a known EventId is stored too, as a `repeat`: only its task can tell a
    duplicate from a dead letter that is sent again. The very same record, read again, is not.
    """
    stored, known = _insert(connection, arrivals, source)
    if not known:
        return stored, known
    resent = _resent(connection, known, source)
    repeats, known_repeats = _insert(
        connection,
        [
            replace(each, key=unpack(each.record).fingerprint, repeat=True)
            for each in known
            if each in resent
        ],
        source,
    )
    return stored + repeats, [each for each in known if each not in resent] + known_repeats


def _resent(connection: Connection, known: list[Arrival], source: Source) -> set[Arrival]:
    if source == "kafka":
        query = "SELECT key, position FROM sync.inbox WHERE key = ANY(:keys)"
        first = set(load(connection, _Placed, query, keys=as_array({each.key for each in known})))
        return {each for each in known if _Placed(each.key, each.position) not in first}
    # An import that runs again repeats everything, so only what may replay a letter is stored.
    letters = connection.scalars(
        text("""
            SELECT (event->>'id')::uuid FROM sync.inbox
            WHERE aggregate_id = ANY(:ids) AND finished_at IS NULL AND state = 'dead'
        """),
        {"ids": as_array({each.aggregate_id for each in known})},
    )
    dead = set(letters)
    return {each for each in known if each.key in dead}


def _insert(
    connection: Connection, arrivals: Sequence[Arrival], source: Source
) -> tuple[list[Arrival], list[Arrival]]:
    if not arrivals:
        return [], []
    keys = connection.scalar(
        text("""
            WITH stored AS (
                INSERT INTO sync.inbox
                    (key, aggregate_type, aggregate_id, position, event, record, repeat, source, due_at)
                SELECT key, aggregate_type, aggregate_id, position, event, decode(record, 'base64'),
                    repeat, :source, now()
                FROM json_to_recordset(:arrivals) AS new(
                    key uuid, aggregate_type text, aggregate_id uuid, position text, event json,
                    record text, repeat boolean
                )
                ON CONFLICT (key) DO NOTHING
                RETURNING key
            )
            SELECT coalesce(json_agg(key), '[]')::text FROM stored
        """),
        {"arrivals": as_json(arrivals), "source": source},
    )
    new = msgspec.json.decode(keys, type=set[UUID])
    if len(new) == len(arrivals):
        return list(arrivals), []
    stored: list[Arrival] = []
    known: list[Arrival] = []
    for each in arrivals:
        (stored if each.key in new else known).append(each)
        new.discard(each.key)
    return stored, known
