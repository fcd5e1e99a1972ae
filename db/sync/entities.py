"""The two statements that companies and users share."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar
from uuid import UUID

from sqlalchemy import Connection, Table, text

from db.common.rows import as_array, as_json, load
from domain.entities import SYNC_SOURCE, Entity
from runtime.errors import Failure

Row = TypeVar("Row", bound=Entity)


def lock(
    connection: Connection, table: Table, kind: type[Row], ids: Collection[UUID], strength: str
) -> dict[UUID, Row]:
    """The rows as other PIN code last committed them, which it cannot change until we commit."""
    query = f"""
        SELECT {", ".join(kind.__struct_fields__)} FROM {table.fullname}
        WHERE id = ANY(:ids) ORDER BY id FOR {strength}
    """
    return {row.id: row for row in load(connection, kind, query, ids=as_array(ids))}


def upsert(
    connection: Connection, table: Table, rows: Sequence[Entity], at_creation: Mapping[str, str]
) -> None:
    """Write the rows. `at_creation` gives the SQL for the columns that are set only once.

    Sort the rows by their unique column: two tasks that claim the same values then cannot deadlock.
    """
    if not rows:
        return
    values = {name: name for name in rows[0].__struct_fields__} | dict(at_creation)
    updated = [name for name in values if name != "id" and name not in at_creation]
    written = connection.execute(
        text(f"""
            INSERT INTO {table.fullname} AS old ({", ".join(values)})
            SELECT {", ".join(values.values())}
            FROM json_populate_recordset(NULL::{table.fullname}, :rows)
            ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in updated)}
            WHERE old.sync_source = '{SYNC_SOURCE}'
        """),
        {"rows": as_json(rows)},
    )
    if written.rowcount != len(rows):
        raise Failure("PIN created a row with the same id meanwhile")  # The next try sees it.
