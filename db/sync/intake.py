"""Putting records into the inbox, each once."""

from collections.abc import Sequence
from uuid import UUID, uuid4

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from psycopg2.errors import UniqueViolation
from sqlalchemy import Connection, text

from db.common.rows import as_array, copy, load
from db.sync import letters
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
    if known:
        resent = _resent(connection, known, source)
        again = [_as_repeat(each, source) for each in known if each in resent]
        repeats, known_repeats = _insert(connection, again, source)
        stored, known = (
            stored + repeats,
            [each for each in known if each not in resent] + known_repeats,
        )
    # An ordinary resend is for its aggregate's task to judge. No task would see these two together.
    if moved := letters.close_resent_elsewhere(connection, [each.event for each in stored]):
        connection.execute(
            text("UPDATE sync.inbox SET repeat = false, source = 'replay' WHERE key = ANY(:keys)"),
            {"keys": as_array([each.key for each in stored if each.event.id in moved])},
        )
    return stored, known


def _as_repeat(each: Arrival, source: Source) -> Arrival:
    """Kafka's record is the same one when it is read again. An import's is sent anew each time."""
    key = unpack(each.record).fingerprint if source == "kafka" else uuid4()
    return replace(each, key=key, repeat=True)


def _resent(connection: Connection, known: list[Arrival], source: Source) -> set[Arrival]:
    if source == "kafka":
        query = "SELECT key, position FROM sync.inbox WHERE key = ANY(:keys)"
        first = set(load(connection, _Placed, query, keys=as_array({each.key for each in known})))
        return {each for each in known if _Placed(each.key, each.position) not in first}
    # An import that runs again repeats everything, so only what may replay a letter is stored.
    open_letters = connection.scalars(
        text("""
            SELECT (event->>'id')::uuid FROM sync.inbox
            WHERE aggregate_id = ANY(:ids) AND finished_at IS NULL AND state = 'dead'
        """),
        {"ids": as_array({each.aggregate_id for each in known})},
    )
    dead = set(open_letters)
    return {each for each in known if each.key in dead}


def _insert(
    connection: Connection, arrivals: Sequence[Arrival], source: Source
) -> tuple[list[Arrival], list[Arrival]]:
    while True:
        new, known = _sort_out(connection, arrivals)
        try:
            with connection.begin_nested():
                copy(connection, "sync.inbox", _COLUMNS, (_row(each, source) for each in new))
        except UniqueViolation:
            continue  # Another bridge or import has just committed one of them.
        return new, known


def _sort_out(
    connection: Connection, arrivals: Sequence[Arrival]
) -> tuple[list[Arrival], list[Arrival]]:
    query = text("SELECT key FROM sync.inbox WHERE key = ANY(:keys)")
    seen = set(connection.scalars(query, {"keys": as_array([each.key for each in arrivals])}))
    new: list[Arrival] = []
    known: list[Arrival] = []
    for each in arrivals:
        (known if each.key in seen else new).append(each)
        seen.add(each.key)
    return new, known


_COLUMNS = (*Arrival.__struct_fields__, "source")


def _row(each: Arrival, source: Source) -> tuple[bytes, ...]:
    return (
        each.key.bytes,
        each.aggregate_type.encode(),
        each.aggregate_id.bytes,
        each.position.encode(),
        msgspec.json.encode(each.event),
        each.record,
        each.repeat.to_bytes(),
        source.encode(),
    )
