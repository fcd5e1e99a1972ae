"""The complete runs of `verify`, so that a nightly one can be alerted on."""

from collections.abc import Mapping

from sqlalchemy import Connection

from db.bulk import as_json, run


def add(connection: Connection, drift: Mapping[str, int]) -> None:
    run(connection, "INSERT INTO sync.verifications (drift) VALUES (:drift)", drift=as_json(drift))


def last(connection: Connection) -> tuple[float, dict[str, int]]:
    """When it ended, as Unix time or 0 if none has, and what it found."""
    query = "SELECT extract(epoch FROM at)::float, drift FROM sync.verifications ORDER BY id DESC LIMIT 1"
    row = run(connection, query).first()
    return (row[0], row[1]) if row else (0, {})
