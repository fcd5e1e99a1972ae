"""Stores counters. Each rises in the transaction that does the work, so it is exact and durable."""

from collections.abc import Mapping

from sqlalchemy import Connection

from db.bulk import as_json, run

Series = tuple[str, str]  # A metric's name and the value of its one label.


def add(connection: Connection, amounts: Mapping[Series, int]) -> None:
    """Raise the counters. Call this last in a transaction, since the rows stay locked until the commit."""
    # Connections add to different shards, so that workers rarely wait for the same row.
    statement = """
        INSERT INTO ops.counters (name, label, shard, value)
        SELECT a->0->>0, a->0->>1, pg_backend_pid() % 32, (a->>1)::bigint
        FROM json_array_elements(:amounts) a
        ON CONFLICT (name, label, shard) DO UPDATE SET value = counters.value + excluded.value
    """
    if amounts:
        run(connection, statement, amounts=as_json(sorted(amounts.items())))


def totals(connection: Connection) -> dict[Series, int]:
    rows = run(connection, "SELECT name, label, sum(value) FROM ops.counters GROUP BY 1, 2")
    return {(name, label): int(value) for name, label, value in rows}


def total(connection: Connection, name: str) -> int:
    query = "SELECT sum(value) FROM ops.counters WHERE name = :name"
    return int(run(connection, query, name=name).scalar() or 0)
