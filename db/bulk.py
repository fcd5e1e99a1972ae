"""Many rows in one statement, each way as one JSON document: far cheaper than row by row."""

import secrets
import struct
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar, cast
from uuid import UUID

import msgspec
import psycopg
from psycopg.adapt import Dumper, PyFormat
from sqlalchemy import Connection, CursorResult, text

from db.errors import violation

Row = TypeVar("Row")

BATCH_BYTES = 8 * 2**20  # A batch takes several times this in memory, as it changes form.

# For `bytea`, the driver would choose a dumper that is written in Python.
_BYTES_IN_C = psycopg.adapters.get_dumper(bytes, PyFormat.BINARY)
_UUID = psycopg.postgres.types["uuid"]

_text = lru_cache(maxsize=512)(text)  # Or the parameters would be found anew in each call.


class _UuidArray(bytes):
    """A `uuid[]` in PostgreSQL's binary form, which saves the server parsing each id."""


class _UuidArrayDumper(Dumper):
    format, oid = psycopg.pq.Format.BINARY, _UUID.array_oid

    def dump(self, obj: _UuidArray) -> bytes:
        return obj


psycopg.adapters.register_dumper(_UuidArray, _UuidArrayDumper)


def as_json(rows: object) -> str:
    """The parameter for `json_to_recordset` or `json_populate_recordset`."""
    return msgspec.json.encode(rows).decode()


def as_array(ids: Collection[UUID] | Collection[int] | Collection[str]) -> str | bytes:
    """The parameter for `= ANY(:ids)`, several times faster than the driver makes it.

    UUIDs make a `uuid[]`, which cannot be compared with text. Anything else goes as text:
    JSON and PostgreSQL quote alike, except for control characters, which no id holds.
    """
    if not isinstance(next(iter(ids), None), UUID):
        return "{" + as_json(list(ids))[1:-1] + "}"
    return uuid_array([key.int.to_bytes(16) for key in cast(Collection[UUID], ids)])


def uuid_array(ids: Sequence[bytes]) -> bytes:
    head = struct.pack("!5i", 1, 0, _UUID.oid, len(ids), 1)  # One dimension, with no NULL.
    return _UuidArray((16).to_bytes(4).join([head, *ids]))


def new_ids(count: int) -> list[bytes]:
    """UUIDs of version 7, in a row from a random start. An index on them grows at one end."""
    first = (time.time_ns() // 1_000_000) << 80 | 7 << 76 | secrets.randbits(12) << 64
    first |= 2 << 62 | secrets.randbits(61)
    return [number.to_bytes(16) for number in range(first, first + count)]


def run(
    connection: Connection, statement: str, /, **parameters: object
) -> CursorResult[*tuple[Any, ...]]:
    return connection.execute(_text(statement), parameters)


def load(connection: Connection, kind: type[Row], query: str, /, **parameters: object) -> list[Row]:
    """Run a query, and give its rows as structs whose fields are named like its columns."""
    query = f"WITH found AS ({query}) SELECT coalesce(json_agg(found), '[]')::text FROM found"
    rows = run(connection, query, **parameters).scalar_one()
    return msgspec.json.decode(rows, type=list[kind])  # type: ignore[valid-type]


def write_quietly(connection: Connection, statement: str, rows: object) -> int:
    """For rows with personal data, which the statement takes as `$1`. Returns how many it wrote."""
    query = "SELECT * FROM sync.write_quietly(:statement, :rows)"
    end = run(connection, query, statement=statement, rows=as_json(rows)).one()
    if end.code:
        raise violation(end.code, end.subject, end.context)
    return int(end.written)


def copy(
    connection: Connection, table: str, columns: Mapping[str, str], rows: Iterable[Sequence[object]]
) -> None:
    """Insert rows in binary form. `columns` gives their types, with `bytea` for JSON and ids too."""
    cursor = cast("psycopg.Cursor[Any]", connection.connection.cursor())
    cursor.adapters.register_dumper(bytes, _BYTES_IN_C)
    with cursor.copy(f"COPY {table} ({', '.join(columns)}) FROM STDIN (FORMAT binary)") as stream:
        stream.set_types(list(columns.values()))
        for row in rows:
            stream.write_row(row)


def within_bytes(query: str) -> str:
    """The first rows of a query, by `id`, whose `size` fits in a batch. Never none of them."""
    return f"""
        SELECT * FROM (SELECT *, sum(size) OVER (ORDER BY id) - size AS before FROM ({query}) rows) sums
        WHERE before < {BATCH_BYTES} ORDER BY id
    """


def try_lock(connection: Connection, name: str) -> bool:
    """Become the only transaction that does the named job, or return False at once."""
    query = "SELECT pg_try_advisory_xact_lock(hashtext('talent-sync ' || :name))"
    return bool(run(connection, query, name=name).scalar())
