"""Comparing PIN with an export. What was seen is kept in a temporary table, not in memory."""

from collections.abc import Collection, Sequence
from typing import Any
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection, Row, text

from db.common.rows import as_array, as_json, load
from domain.drift import DriftKind
from domain.entities import SYNC_SOURCE, Company, Entity, User
from domain.events import AggregateType

_TABLES: dict[AggregateType, tuple[str, type[Entity]]] = {
    "Tenant": ("identity.companies", Company),
    "User": ("identity.users", User),
}


class Seen(Struct, frozen=True, omit_defaults=True):
    """An item of the export. All but its first two fields are for those that drifted."""

    aggregate_type: AggregateType
    external_id: UUID
    drift: DriftKind | None = None
    talent_version: int | None = None
    pin_version: int | None = None
    fields: Sequence[str] = ()
    record: bytes | None = None  # Kept only for a repair.


def begin(connection: Connection) -> None:
    connection.execute(
        text("""
            CREATE TEMPORARY TABLE seen (
                aggregate_type text, external_id uuid, drift text, talent_version bigint,
                pin_version bigint, fields text[], record text
            )
        """)
    )


def rows(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> dict[UUID, Entity]:
    """Without a lock: a comparison must hold up nothing."""
    table, entity = _TABLES[kind]
    query = f"SELECT {', '.join(entity.__struct_fields__)} FROM {table} WHERE id = ANY(:ids)"
    return {row.id: row for row in load(connection, entity, query, ids=as_array(ids))}


def note(connection: Connection, seen: Sequence[Seen]) -> None:
    query = "INSERT INTO seen SELECT * FROM json_populate_recordset(NULL::seen, :seen)"
    connection.execute(text(query), {"seen": as_json(seen)})


def note_the_absent(connection: Connection) -> None:
    connection.execute(text("ANALYZE seen (aggregate_type, external_id, drift)"))
    for kind, (table, _) in _TABLES.items():
        connection.execute(
            text(f"""
                INSERT INTO seen (aggregate_type, external_id, drift, pin_version)
                SELECT :kind, id, 'absent', replica_version FROM {table}
                WHERE sync_source = '{SYNC_SOURCE}' AND status <> 'Archived'
                    AND NOT EXISTS (SELECT FROM seen WHERE aggregate_type = :kind AND external_id = id)
            """),
            {"kind": kind},
        )


FINDINGS = """
    SELECT DISTINCT ON (aggregate_type, external_id) drift, aggregate_type, external_id::text,
        talent_version, pin_version, coalesce(fields, '{}') AS fields
    FROM seen WHERE drift IS NOT NULL ORDER BY aggregate_type, external_id, talent_version DESC
"""
REPAIRS = """
    SELECT decode(record, 'base64') AS record FROM seen WHERE record IS NOT NULL
    ORDER BY aggregate_type, external_id, talent_version
"""


def open_listing(connection: Connection, query: str) -> None:
    """It outlives the commit, so that no transaction stays open for a slow reader."""
    connection.execute(text(f"CLOSE ALL; DECLARE listing CURSOR WITH HOLD FOR {query}"))


def next_page(connection: Connection) -> Sequence[Row[Any]]:
    return connection.execute(text("FETCH 500 FROM listing")).all()
