"""Stores the last hour's lag and throughput, so that the console's charts need no Prometheus."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection

from db.bulk import load, run


class Minute(Struct, frozen=True):
    """One minute of a chart. The figures are None if no sample was taken in that minute."""

    at: datetime
    events: int | None
    lag_seconds: float | None


def add(connection: Connection, events: int, lag_seconds: float) -> None:
    """Store a sample and delete old ones. `events` is a running total, so a missed sample loses nothing."""
    statement = """
        WITH old AS (DELETE FROM sync.samples WHERE at < now() - interval '61 minutes')
        INSERT INTO sync.samples VALUES (now(), :events, :lag) ON CONFLICT DO NOTHING
    """
    run(connection, statement, events=events, lag=lag_seconds)


def last_hour(connection: Connection) -> list[Minute]:
    query = """
        SELECT minute AS at, sum(events) AS events, max(lag_seconds) AS lag_seconds
        FROM generate_series(
            date_trunc('minute', now()) - interval '59 minutes', now(), interval '1 minute'
        ) minute LEFT JOIN (
            SELECT date_trunc('minute', at) AS minute, lag_seconds,
                greatest(events - lag(events) OVER (ORDER BY at), 0) AS events
            FROM sync.samples
        ) steps USING (minute)
        GROUP BY minute ORDER BY minute
    """
    return load(connection, Minute, query)
