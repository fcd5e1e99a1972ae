"""How far the database has read each partition. A restored backup brings its own positions back."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection

from db.bulk import as_json, run

Partition = tuple[str, int]


def read(connection: Connection, consumer: str) -> dict[Partition, int]:
    query = "SELECT topic, partition, next_offset FROM ops.positions WHERE consumer = :consumer"
    rows = run(connection, query, consumer=consumer)
    return {(topic, partition): offset for topic, partition, offset in rows}


def lock(
    connection: Connection, consumer: str, partitions: Collection[Partition]
) -> dict[Partition, int]:
    """Lock the partitions' rows, in one order, and return their positions.

    During a rebalance two consumers can hold the same records, and this makes them take turns.
    """
    statement = """
        INSERT INTO ops.positions (consumer, topic, partition, next_offset)
        SELECT :consumer, p->>0, (p->>1)::int, 0 FROM json_array_elements(:partitions) p
        ON CONFLICT (consumer, topic, partition) DO UPDATE SET next_offset = positions.next_offset
        RETURNING topic, partition, next_offset
    """
    rows = run(connection, statement, consumer=consumer, partitions=as_json(sorted(partitions)))
    return {(topic, partition): offset for topic, partition, offset in rows}


def save(connection: Connection, consumer: str, offsets: Mapping[Partition, int]) -> None:
    statement = """
        UPDATE ops.positions SET next_offset = (p->>1)::bigint
        FROM json_array_elements(:offsets) p
        WHERE consumer = :consumer AND topic = p->0->>0 AND partition = (p->0->>1)::int
    """
    run(connection, statement, consumer=consumer, offsets=as_json(list(offsets.items())))
