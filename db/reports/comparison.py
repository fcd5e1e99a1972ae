"""Comparing PIN with an export. What was seen is kept in a temporary table, not in memory."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection, Row

from db.bulk import as_array, as_json, run
from domain.changes import Loss
from domain.drift import DriftKind
from domain.entities import SYNC_SOURCE
from domain.events import AggregateType


class Seen(Struct, frozen=True, omit_defaults=True):
    """An item of the export. All but its first two fields are for those that drifted."""

    aggregate_type: AggregateType
    external_id: UUID
    drift: DriftKind | None = None
    talent_version: int | None = None
    pin_version: int | None = None
    fields: Sequence[str] = ()
    losses: Sequence[Loss] = ()  # What a repair would take away.
    record: bytes | None = None  # Kept only for a repair.


def begin(connection: Connection) -> datetime:
    """Returns the time, by the database's clock."""
    statement = """
        CREATE TEMPORARY TABLE seen (
            aggregate_type text, external_id uuid, drift text, talent_version bigint,
            pin_version bigint, fields text[], losses text[], record text
        )
    """
    run(connection, statement)
    now: datetime = run(connection, "SELECT now()").scalar_one()
    return now


def note(connection: Connection, seen: Sequence[Seen]) -> None:
    statement = "INSERT INTO seen SELECT * FROM json_populate_recordset(NULL::seen, :seen)"
    run(connection, statement, seen=as_json(seen))


def settled_before(
    connection: Connection, kind: AggregateType, ids: Collection[UUID], time: datetime
) -> set[UUID]:
    """Those to which nothing has been applied since then."""
    query = """
        SELECT local_id FROM identity.talent_sync_states
        WHERE local_id = ANY(:ids) AND aggregate_type IS NOT DISTINCT FROM :kind AND updated_at < :time
    """
    return set(run(connection, query, kind=kind, ids=as_array(ids), time=time).scalars())


def note_the_absent(connection: Connection, only: Collection[UUID]) -> None:
    run(connection, "ANALYZE seen (aggregate_type, external_id, drift)")
    for kind, table in (("Tenant", "companies"), ("User", "users")):
        statement = f"""
            INSERT INTO seen (aggregate_type, external_id, drift, pin_version)
            SELECT :kind, id, 'absent', replica_version FROM identity.{table}
            WHERE sync_source = '{SYNC_SOURCE}' AND status <> 'Archived'
                {"AND id = ANY(:only)" if only else ""}
                AND NOT EXISTS (SELECT FROM seen WHERE aggregate_type = :kind AND external_id = id)
        """
        run(connection, statement, kind=kind, only=as_array(only))


def people_losing_access(connection: Connection) -> int:
    """By a repair: themselves, or through their company."""
    query = """
        SELECT count(*) FROM identity.users WHERE status IN ('Invited', 'Active') AND (
            id IN (SELECT external_id FROM seen WHERE aggregate_type = 'User' AND losses <> '{}')
            OR company_id IN (SELECT external_id FROM seen WHERE aggregate_type = 'Tenant' AND losses <> '{}')
        )
    """
    return int(run(connection, query).scalar_one())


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
    run(connection, f"CLOSE ALL; DECLARE listing CURSOR WITH HOLD FOR {query}")


def next_page(connection: Connection) -> Sequence[Row[Any]]:
    return run(connection, "FETCH 100 FROM listing").all()
