"""Many rows in one statement, each way as one JSON document: far cheaper than row by row."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from io import BytesIO
from typing import Any, TypeVar
from uuid import UUID

import msgspec
from sqlalchemy import Column, Connection, DateTime, func, text

Row = TypeVar("Row")


def as_json(rows: object) -> str:
    """The parameter for `json_to_recordset` or `json_populate_recordset`."""
    return msgspec.json.encode(rows).decode()


def as_array(ids: Collection[UUID] | Collection[int] | Collection[str]) -> str:
    """The parameter for `= ANY(:ids)`: one literal, where the driver would write one for each id.

    JSON and PostgreSQL quote alike, except for control characters, which no id holds.
    """
    return "{" + as_json(list(ids))[1:-1] + "}"


def load(connection: Connection, kind: type[Row], query: str, /, **parameters: object) -> list[Row]:
    """Run a query, and give its rows as structs whose fields are named like its columns."""
    rows = connection.scalar(
        text(f"WITH found AS ({query}) SELECT coalesce(json_agg(found), '[]')::text FROM found"),
        parameters,
    )
    return msgspec.json.decode(rows, type=list[kind])  # type: ignore[valid-type]


def copy(
    connection: Connection,
    table: str,
    columns: Sequence[str],
    rows: Iterable[Sequence[bytes | None]],
) -> None:
    """Insert rows whose values are in PostgreSQL's binary form, which it does not have to parse.

    That is UTF-8 for text and JSON, 16 bytes for a UUID, and one for a boolean.
    """
    data, width = [b"PGCOPY\n\xff\r\n\0" + bytes(8)], len(columns).to_bytes(2)
    for row in rows:
        data.append(width)
        for value in row:
            data += (b"\xff" * 4,) if value is None else (len(value).to_bytes(4), value)
    statement = f"COPY {table} ({', '.join(columns)}) FROM STDIN (FORMAT binary)"
    connection.connection.cursor().copy_expert(statement, BytesIO(b"".join(data)), 2**18)


def prefer_indexes(connection: Connection) -> None:
    """For this transaction, reach rows one by one through an index, and never by a whole table.

    A first load has no statistics, or those of empty tables. The planner then scans a table for
    each batch of ids, and gathers and sorts a whole queue to take its head.
    """
    ways = ("seqscan", "bitmapscan", "hashjoin", "mergejoin")
    connection.execute(text("; ".join(f"SET LOCAL enable_{way} = off" for way in ways)))


def limit_lock_waits(connection: Connection, milliseconds: int) -> None:
    connection.execute(text(f"SET LOCAL lock_timeout = {milliseconds}"))


def moment(name: str, *, now: bool = False, **options: Any) -> Column[datetime]:
    """A time column. With `now` it is required, and defaults to the time of the transaction."""
    if now:
        options |= {"nullable": False, "server_default": func.now()}
    return Column(name, DateTime(timezone=True), **options)


def try_lock(connection: Connection, name: str) -> bool:
    """Become the only transaction that does the named job, or return False at once."""
    query = text("SELECT pg_try_advisory_xact_lock(hashtext('talent-sync ' || :name))")
    return bool(connection.scalar(query, {"name": name}))
