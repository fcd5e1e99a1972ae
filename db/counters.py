"""Counters that are raised in the transaction that does the work, so they are exact and durable."""

from collections.abc import Mapping

from sqlalchemy import Connection

from db.bulk import as_json, run

Series = tuple[str, str]  # A metric's name and the value of its one label.


def add(connection: Connection, amounts: Mapping[Series, int]) -> None:
    """Call it last in a transaction: the rows stay locked until the commit."""
    # Each connection adds to a shard of its own, mostly, so that no hot row serialises the workers.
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
    return int(
        run(
            connection, "SELECT sum(value) FROM ops.counters WHERE name = :name", name=name
        ).scalar()
        or 0
    )
