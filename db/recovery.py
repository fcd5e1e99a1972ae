"""Stores the progress of the recovery from a restore, and finds what it has to publish again."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import Literal, NamedTuple
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection

from db import queue
from db.bulk import as_array, as_json, fetch, load, run
from runtime.metrics import PUBLISHED

Step = Literal[
    "topics",
    "bridge",
    "workers",
    "own",
    "changed",
    "companies",
    "users",
    "changed_meanwhile",
    "own_left",
]
Offset = tuple[str, int, int]  # A topic, a partition, and the next offset to read.


class Recovery(Struct, frozen=True):
    since: datetime  # What was published from then on may have gone out under a used Version.
    noticed_at: datetime
    step: Step = "bridge"
    floor: int = 0  # Above any Version that an entity has had.
    last_row: int = 0  # How far the step has come in the queue, or in `sync.published`,
    last_id: UUID = UUID(int=0)  # and among the entities.
    met_a_lock: bool = False
    offsets: list[Offset] | None = None  # How far PIN's own topics have been read.


class Standing(NamedTuple):
    """Holds what the relay must know before it sends a batch."""

    incarnation: str  # It changes when the server starts, and when the tables are restored.
    checked: str | None  # The incarnation that `restore_check` last looked at.
    mark: str | None  # Random. It tells this database's messages from another's.
    published: int  # How many messages Kafka has acknowledged.
    step: Step | None  # The step of the recovery, if one is under way,
    seconds: float  # and how long ago the restore was noticed.


def standing(connection: Connection) -> Standing:
    query = """
        SELECT incarnation, settings->>'checked', settings->>'mark',
            (SELECT coalesce(sum(value), 0)::bigint FROM ops.counters WHERE name = :counter),
            step, coalesce(date_part('epoch', now() - noticed_at), 0)
        FROM concat(pg_postmaster_start_time(), ' ', pg_relation_filepath('identity.outbox')) incarnation
        LEFT JOIN sync.reading_settings ON role = 'relay' LEFT JOIN ops.recovery ON true
    """
    return Standing(*fetch(connection, query, counter=PUBLISHED.name)[0])


def last_published_at(connection: Connection) -> datetime:
    """Return the time of the last batch that this database knows to have been sent."""
    at: datetime = fetch(connection, "SELECT coalesce(max(at), 'epoch') FROM sync.published")[0][0]
    return at


def lock(connection: Connection) -> Recovery | None:
    """Lock and return the recovery, or None if there is nothing to recover from."""
    query = "SELECT * FROM ops.recovery FOR UPDATE"
    return next(iter(load(connection, Recovery, query)), None)


def save(connection: Connection, recovery: Recovery | None) -> None:
    columns = ", ".join(Recovery.__struct_fields__)
    update = f"""
        UPDATE ops.recovery
        SET ({columns}) = (SELECT {columns} FROM json_populate_record(NULL::ops.recovery, :row))
    """
    run(connection, update if recovery else "DELETE FROM ops.recovery", row=as_json(recovery))


def bridge_has_caught_up(connection: Connection, since: datetime) -> bool:
    query = """
        SELECT bool_and(next_offset >= end_at_joining) FROM ops.positions
        WHERE consumer = 'bridge' AND checked_at >= :since
    """
    return bool(run(connection, query, since=since).scalar())


def workers_have_caught_up(connection: Connection, last_row: int) -> bool:
    """Return whether the live events up to that id are judged, but for any that a lock has put off."""
    query = f"""
        SELECT id FROM sync.queue WHERE urgent AND {queue.ABOVE_FLOOR} AND id <= :last_row AND due_at <= now()
        ORDER BY id LIMIT 1
    """
    return not run(connection, query, last_row=last_row).first()


def note_unsent(connection: Connection) -> None:
    """Count the rows that are still in the outbox as published, so that `changes` finds their keys."""
    statement = """
        INSERT INTO sync.published (event_ids, keys)
        SELECT '{}', array_agg(key) FROM identity.outbox GROUP BY id / 2000
    """
    run(connection, statement)


def changes(connection: Connection, recovery: Recovery, limit: int) -> list[tuple[int, UUID]]:
    """Return the next keys that were published since the backup, each with its batch's id."""
    query = """
        SELECT DISTINCT id, key FROM (
            SELECT id, keys FROM sync.published WHERE id >= :row AND at >= :since ORDER BY id LIMIT :limit
        ) batches, unnest(keys) key
        WHERE (id, key) > (:row, :key) ORDER BY id, key LIMIT :limit
    """
    place = {"row": recovery.last_row, "key": recovery.last_id}
    return fetch(connection, query, since=recovery.since, limit=limit, **place)


def unknown_messages(
    connection: Connection, event_ids: Collection[UUID], since: datetime
) -> set[UUID]:
    """Return the EventIds that are neither in the outbox nor noted as published since that time."""
    # A batch is noted under the time at which its relay began, which can be before a row's own time.
    query = """
        SELECT unnest(CAST(:event_ids AS uuid[]))
        EXCEPT SELECT event_id FROM identity.outbox
        EXCEPT SELECT unnest(event_ids) FROM sync.published WHERE at >= :since
    """
    rows = fetch(
        connection, query, event_ids=as_array(event_ids), since=since - timedelta(minutes=1)
    )
    return {event_id for (event_id,) in rows}
