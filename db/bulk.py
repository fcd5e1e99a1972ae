"""Runs SQL on many rows at a time, which is far cheaper than row by row."""

import json
import re
import secrets
import struct
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import lru_cache
from typing import Any, TypeVar, cast
from uuid import UUID

import msgspec
import psycopg
from psycopg.adapt import Dumper, PyFormat
from psycopg.pq import Format
from sqlalchemy import Connection, CursorResult, text
from sqlalchemy.dialects.postgresql.psycopg import dialect

from db.errors import violation
from db.pin_columns import PINS_TABLE, PinColumns

Row = TypeVar("Row")

BATCH_BYTES = 8 * 2**20  # A batch takes several times this in memory, as it changes form.
_COLUMNS_SECONDS = 10  # How long a connection trusts what it has read of COLUMNS and STAMPS.
DIALECT = dialect()  # type: ignore[no-untyped-call]

# For `bytea`, the driver would choose a dumper that is written in Python.
_BYTES_IN_C = psycopg.adapters.get_dumper(bytes, PyFormat.BINARY)
_UUID, _TEXT = psycopg.postgres.types["uuid"], psycopg.postgres.types["text"]


def _ready_made(name: str, oid: int, form: Format) -> type[bytes]:
    """Return a subclass of `bytes` that the driver sends to PostgreSQL as it is."""
    kind = type(name, (bytes,), {})
    members = {"format": form, "oid": oid, "dump": lambda _, value: value}
    psycopg.adapters.register_dumper(kind, type(f"{name}Dumper", (Dumper,), members))
    return kind


_Literal = _ready_made("Literal", 0, Format.TEXT)  # UTF-8, of whatever type the statement expects.
_UuidArray = _ready_made("UuidArray", _UUID.array_oid, Format.BINARY)
_TextArray = _ready_made("TextArray", _TEXT.array_oid, Format.BINARY)


def as_json(value: object) -> bytes:
    return _Literal(msgspec.json.encode(value))


def as_array(values: Collection[Any]) -> bytes:
    """Return the parameter for `= ANY(:ids)` or `unnest`, several times faster than the driver makes it.

    UUIDs make a `uuid[]`, which cannot be compared with text.
    """
    if isinstance(next(iter(values), None), UUID):
        with suppress(AttributeError):  # One of them is None.
            return uuid_array([key.int.to_bytes(16) for key in values])
    return _Literal(_array_literal(values))


def _array_literal(values: Collection[Any]) -> bytes:
    """Build a PostgreSQL array literal from JSON. Only the escapes of control characters differ."""
    items = msgspec.json.encode(list(values))[1:-1]
    if b"\\" in items:
        items = re.sub(
            rb"\\(u....|.)", lambda escape: b"\\" + json.loads(b'"%b"' % escape[0]).encode(), items
        )
    return b"{%b}" % items


def uuid_array(ids: Sequence[bytes]) -> bytes:
    return _UuidArray((16).to_bytes(4).join([_array_head(_UUID.oid, len(ids)), *ids]))


def text_array(texts: Sequence[bytes]) -> bytes:
    """Return the parameter for a `text[]` of these UTF-8 texts, which need no escaping."""
    parts = [part for each in texts for part in (len(each).to_bytes(4), each)]
    return _TextArray(b"".join([_array_head(_TEXT.oid, len(texts)), *parts]))


def _array_head(oid: int, length: int) -> bytes:
    return struct.pack("!5i", 1, 0, oid, length, 1)  # One dimension, with no NULL.


def unnested(
    types: Mapping[str, str], rows: Iterable[Sequence[Any]]
) -> tuple[str, dict[str, bytes]]:
    """Return SQL for a table named `new` with these column types and rows, and its parameters."""
    columns = map(as_array, zip(*rows, strict=True))
    return as_table(types), dict(zip(types, columns, strict=True))


def as_table(types: Mapping[str, str], array: str = ":{name}", source: str = "") -> str:
    """Return SQL for a table named `new`. `array` is the SQL for a column, by its name or its number."""
    # After FROM, `unnest` would first copy each array into a store of its own.
    columns = (
        f"unnest(CAST({array.format(name=name, number=number)} AS {kind}[])) AS {name}"
        for number, (name, kind) in enumerate(types.items(), 1)
    )
    return f"(SELECT {', '.join(columns)} {source}) new"


def new_ids(count: int) -> list[bytes]:
    """Return consecutive UUIDs of version 7, so that an index on them grows at one end."""
    first = (time.time_ns() // 1_000_000) << 80 | 7 << 76 | secrets.randbits(12) << 64
    first |= 2 << 62 | secrets.randbits(61)
    return [number.to_bytes(16) for number in range(first, first + count)]


def pin_columns(connection: Connection) -> PinColumns:
    """Return the COLUMNS and STAMPS that `migrate` has recorded, or those that we are `assuming`."""
    info = connection.info
    if "assumed_columns" not in info and time.monotonic() >= info.get("columns_expire", 0):
        query = "SELECT settings::text FROM sync.reading_settings WHERE role = 'migrate'"
        [(recorded,)] = fetch(connection, query) or [("{}",)]
        info["columns"] = _decoded_columns(recorded)
        info["columns_expire"] = time.monotonic() + _COLUMNS_SECONDS
    return cast(PinColumns, info.get("assumed_columns") or info["columns"])


@lru_cache(maxsize=4)
def _decoded_columns(recorded: str) -> PinColumns:
    return PinColumns(**json.loads(recorded))


@contextmanager
def assuming(connection: Connection, columns: PinColumns) -> Iterator[None]:
    """Spell the block's SQL for these columns, on a database where `migrate` has not recorded them."""
    info = connection.info
    outer, info["assumed_columns"] = info.get("assumed_columns"), columns
    try:
        yield
    finally:
        info["assumed_columns"], info["columns_expire"] = outer, 0
        if outer is None:
            del info["assumed_columns"]


def _spelled(connection: Connection, statement: str) -> str:
    if _names_pins_table(statement) or "assumed_columns" in connection.info:
        return pin_columns(connection).spell(statement)
    return statement


def _for_driver(connection: Connection, statement: str) -> str:
    return _compiled(_spelled(connection, statement))


_names_pins_table = lru_cache(maxsize=512)(PINS_TABLE.search)


@lru_cache(maxsize=512)
def _compiled(statement: str) -> str:
    return str(text(statement).compile(dialect=DIALECT))


def _cursor(connection: Connection) -> "psycopg.Cursor[Any]":
    return cast("psycopg.Cursor[Any]", connection.connection.cursor())


def run(
    connection: Connection, statement: str, /, **parameters: object
) -> CursorResult[*tuple[Any, ...]]:
    """Run a statement whose parameters are written as `:name`."""
    return connection.exec_driver_sql(_for_driver(connection, statement), parameters)


def fetch(connection: Connection, query: str, /, **parameters: object) -> list[tuple[Any, ...]]:
    """Run a query, and return plain tuples. It is `run` for the path that every event takes."""
    query = _for_driver(connection, query)
    return _cursor(connection).execute(query, parameters, binary=True).fetchall()


def load(connection: Connection, kind: type[Row], query: str, /, **parameters: object) -> list[Row]:
    """Run a query, and return its rows as structs whose fields are named like its columns."""
    query = f"WITH found AS ({query}) SELECT coalesce(json_agg(found), '[]')::text FROM found"
    [(rows,)] = fetch(connection, query, **parameters)
    return msgspec.json.decode(rows, type=list[kind])  # type: ignore[valid-type]


def try_lock_rows(
    connection: Connection,
    kind: type[Row],
    table: str,
    ids: Collection[UUID],
    *,
    lock: str,
    columns: str = "id",
    owner: str = "id",
    where: str = "true",
) -> tuple[list[Row], set[UUID]]:
    """Lock the rows whose `owner` column is among `ids`, without waiting.

    Return the rows that we now hold, as they were last committed, and the owners of the rows that
    another transaction holds.
    """
    query = f"""
        SELECT coalesce(json_agg(locked) FILTER (WHERE locked.id IS NOT NULL), '[]')::text,
            array_agg(wanted.{owner}) FILTER (WHERE locked.id IS NULL)
        FROM (SELECT * FROM {table} WHERE {owner} = ANY(:ids) AND {where}) wanted
        LEFT JOIN LATERAL (
            SELECT {columns} FROM {table} WHERE id = wanted.id AND {where} FOR {lock} SKIP LOCKED
        ) locked ON true
    """
    [(rows, busy)] = fetch(connection, query, ids=as_array(ids)) if ids else [("[]", None)]
    return msgspec.json.decode(rows, type=list[kind]), set(busy or ())  # type: ignore[valid-type]


def write_quietly(
    connection: Connection, statement: str, types: Mapping[str, str], rows: Iterable[Sequence[Any]]
) -> int:
    """Write rows with personal data, so that PostgreSQL cannot log one that it refuses.

    `{new}` in the statement stands for the rows, as a table named `new`. Return how many it wrote.
    """
    # Without the subquery, the planner would copy all the data once for each column, and parse it too.
    new = as_table(types, "arrays[{number}]", "FROM (SELECT $1 AS arrays OFFSET 0) given")
    statement = _spelled(connection, statement.format(new=new))
    columns = text_array([_array_literal(column) for column in zip(*rows, strict=True)])
    query = "SELECT * FROM sync.write_quietly(:statement, :columns)"
    [(written, *refusal)] = fetch(connection, query, statement=statement, columns=columns)
    if refusal[0]:
        raise violation(*refusal)
    return int(written)


def copy(
    connection: Connection,
    table: str,
    columns: Mapping[str, str],
    rows: Iterable[Sequence[object]],
) -> None:
    """Insert rows by binary COPY. `columns` gives their types, with `bytea` for JSON and UUIDs too."""
    cursor = _cursor(connection)
    cursor.adapters.register_dumper(bytes, _BYTES_IN_C)
    with cursor.copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN (FORMAT binary)") as stream:
        stream.set_types(list(columns.values()))
        for row in rows:
            stream.write_row(row)


def within_bytes(query: str, order: str = "id") -> str:
    """Return SQL for the first rows of a query whose `size` fits in a batch, and at least one."""
    return f"""
        SELECT * FROM (
            SELECT *, sum(size) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING) - size AS before
            FROM ({query}) rows
        ) sums WHERE before < {BATCH_BYTES} ORDER BY {order}
    """


def delete_older(
    table: str, connection: Connection, before: datetime, limit: int, column: str = "at"
) -> int:
    """Delete the oldest rows whose `column` is before that time, and return how many."""
    statement = f"""
        DELETE FROM {table} WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM {table} WHERE {column} < :before
            ORDER BY {column} LIMIT :limit FOR UPDATE SKIP LOCKED
        ))
    """
    return run(connection, statement, before=before, limit=limit).rowcount


def try_lock(connection: Connection, job: str) -> bool:
    """Become the only transaction that does the named job, or return False at once."""
    query = "SELECT pg_try_advisory_xact_lock(hashtext('talent-sync ' || :job))"
    return bool(fetch(connection, query, job=job)[0][0])


def lock(connection: Connection, job: str) -> None:
    """Wait until no other transaction does the named job, and keep it from starting."""
    run(connection, "SELECT pg_advisory_xact_lock(hashtext('talent-sync ' || :job))", job=job)


def now(connection: Connection) -> datetime:
    """Return the time at which the transaction began, by the database's clock."""
    began: datetime = run(connection, "SELECT now()").scalar_one()
    return began
