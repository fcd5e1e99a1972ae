"""Many rows in one statement, each way as one JSON document: far cheaper than row by row."""

from collections.abc import Collection
from datetime import datetime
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


def prefer_indexes(connection: Connection) -> None:
    """For this transaction, never scan a whole table where an index will do.

    A first load has no statistics, and without them the planner scans for each batch of ids.
    """
    connection.execute(text("SET LOCAL enable_seqscan = off"))


def moment(name: str, *, now: bool = False, **options: Any) -> Column[datetime]:
    """A time column. With `now` it is required, and defaults to the time of the transaction."""
    if now:
        options |= {"nullable": False, "server_default": func.now()}
    return Column(name, DateTime(timezone=True), **options)


def try_lock(connection: Connection, name: str) -> bool:
    """Become the only transaction that does the named job, or return False at once."""
    query = text("SELECT pg_try_advisory_xact_lock(hashtext('talent-sync ' || :name))")
    return bool(connection.scalar(query, {"name": name}))
