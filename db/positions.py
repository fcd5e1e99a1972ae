"""Stores how far each partition has been read. A restored backup brings its own positions back."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection

from db import incidents
from db.bulk import as_json, fetch, load, run

Partition = tuple[str, int]

RESTORED = incidents.Evidence(
    "RESTORED",
    "The database has gone back in time, by a restore or a failover that lost commits. The sync reads "
    "again, brings back the blocks and erasures that are on PIN's topics, and raises every outgoing Version "
    "by itself. Check anyone who is listed here, repeat PIN's other lost changes, run "
    "`talent-sync verify --repair` and `talent-sync republish`, and close this.",
)

_CHOSEN = """
    consumer = :consumer
    AND (topic, partition) IN (SELECT p->>0, (p->>1)::int FROM json_array_elements(:chosen) p)
"""


class Position(Struct, frozen=True):
    topic: str
    partition: int
    topic_id: str | None  # A topic that is made anew keeps its name, and gets a new id.
    next_offset: int  # Only a gap lowers it. It stays while records are read again.
    end_at_joining: int = 0  # A consumer has caught up when it has come this far.
    committed_at_joining: int = 0  # The group's offset at joining, which has already been checked.
    leader_epoch: int = -1  # Under this leader, the log below `next_offset` was what we have read.
    mark: str | None = None  # Random. It tells this database's offsets in Kafka from another's.


def read(
    connection: Connection, consumer: str, locking: Collection[Partition] | None = None
) -> dict[Partition, Position]:
    """Return the consumer's positions, or lock and return only those of the partitions in `locking`.

    During a rebalance two consumers can hold the same records. The lock makes them take turns.
    """
    where = f"{_CHOSEN} ORDER BY topic, partition FOR UPDATE" if locking else "consumer = :consumer"
    query = f"SELECT * FROM ops.positions WHERE {where}"
    rows = load(connection, Position, query, consumer=consumer, chosen=as_json(list(locking or ())))
    return {(row.topic, row.partition): row for row in rows}


def save(connection: Connection, consumer: str, positions: Sequence[Position]) -> None:
    columns = ", ".join(Position.__struct_fields__)
    statement = f"""
        INSERT INTO ops.positions (consumer, {columns})
        SELECT :consumer, {columns} FROM json_populate_recordset(NULL::ops.positions, :positions)
        ORDER BY topic, partition
        ON CONFLICT (consumer, topic, partition) DO UPDATE SET checked_at = now(),
            ({columns}) = ({", ".join(f"excluded.{name}" for name in Position.__struct_fields__)})
    """
    run(connection, statement, consumer=consumer, positions=as_json(positions))


def advance(
    connection: Connection,
    consumer: str,
    offsets: Mapping[Partition, int],
    epochs: Mapping[Partition, int],
) -> None:
    """Raise the offsets, and record in `checked_at` that the database had not been restored by now."""
    statement = """
        UPDATE ops.positions SET next_offset = greatest(next_offset, (p->>1)::bigint),
            leader_epoch = greatest(leader_epoch, (p->>2)::int), checked_at = now()
        FROM json_array_elements(:offsets) p
        WHERE consumer = :consumer AND topic = p->0->>0 AND partition = (p->0->>1)::int
    """
    rows = [(partition, offset, epochs.get(partition)) for partition, offset in offsets.items()]
    run(connection, statement, consumer=consumer, offsets=as_json(rows))


def being_read(connection: Connection, consumer: str, seconds: float) -> set[Partition]:
    """Return the partitions that some instance of the consumer has held within so many seconds."""
    query = """
        SELECT topic, partition FROM ops.positions
        WHERE consumer = :consumer AND checked_at > now() - :seconds * interval '1 second'
    """
    return set(fetch(connection, query, consumer=consumer, seconds=seconds))


def note_restore(connection: Connection, consumer: str, since: datetime | None = None) -> None:
    """Open the RESTORED incident, and start the recovery. One that is under way starts again.

    Call this before saving the consumer's positions: their `checked_at` tells how old the backup is.
    """
    statement = """
        INSERT INTO ops.recovery (since, step)
        SELECT least(coalesce(min(checked_at), 'epoch'), CAST(:since AS timestamptz)), 'topics'
        FROM ops.positions WHERE consumer = :consumer
        ON CONFLICT (id) DO UPDATE
        SET since = least(recovery.since, excluded.since), noticed_at = now(), step = 'topics', offsets = NULL
    """
    run(connection, statement, consumer=consumer, since=since)
    incidents.open_(connection, [RESTORED])
