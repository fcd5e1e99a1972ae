"""Finding work that needs a task. It skips locked rows, so it never waits and cannot deadlock."""

from collections.abc import Collection
from typing import get_args
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection, text

from db.common.rows import as_array, load
from domain.entities import SYNC_SOURCE
from domain.events import AggregateType, Code
from domain.records import IMPORT_SOURCES, Source


class Due(Struct, frozen=True):
    aggregate_type: AggregateType
    aggregate_id: UUID
    imported: bool


IMPORTED = f"source IN {IMPORT_SOURCES}"

CAUSE_IS_GONE = f"""
    CASE code
        WHEN '{Code.COMPANY_NOT_FOUND}' THEN EXISTS (
            SELECT FROM identity.companies WHERE id = waits_for::uuid AND sync_source = '{SYNC_SOURCE}'
        )
        ELSE NOT EXISTS (
            SELECT FROM identity.users
            WHERE id = holder_id AND phone_number = waits_for AND status <> 'Archived'
        )
    END
"""
_WAITS_IN_VAIN = f"(due_at IS NULL OR due_at > now()) AND {CAUSE_IS_GONE}"


def _make_due(
    connection: Connection, condition: str, limit: int | None, **parameters: object
) -> list[Due]:
    statement = f"""
        UPDATE sync.inbox SET due_at = now() WHERE id = ANY(ARRAY(
            SELECT id FROM sync.inbox WHERE {condition} LIMIT :limit FOR UPDATE SKIP LOCKED
        ))
        RETURNING aggregate_type, aggregate_id, {IMPORTED} AS imported
    """
    return load(connection, Due, statement, limit=limit, **parameters)


def wakeable(connection: Connection, causes: Collection[str] | None) -> list[int]:
    """Set-aside snapshots whose company has come or whose number is free, dead letters too.

    `causes` narrows the search to those company ids and numbers.
    """
    among = "waits_for = ANY(:causes)" if causes else "waits_for IS NOT NULL"
    query = text(f"SELECT id FROM sync.inbox WHERE {among} AND {_WAITS_IN_VAIN}")
    return sorted(connection.scalars(query, {"causes": as_array(causes or ())}))


def wake(connection: Connection, ids: Collection[int]) -> list[Due]:
    """Those of these rows that are wakeable now."""
    # Written so that a row named by its id is not looked for in the index of all that waits.
    condition = f"id = ANY(:ids) AND coalesce(waits_for, '') <> '' AND {_WAITS_IN_VAIN}"
    return _make_due(connection, condition, None, ids=as_array(ids))


def reclaim(connection: Connection, imported: bool, older_than: float, limit: int) -> list[Due]:
    """Work that fell due more than so many seconds ago. It is due anew, as its new task is sent."""
    sources = [each for each in get_args(Source) if (each in IMPORT_SOURCES) == imported]
    condition = "source = ANY(:sources) AND due_at < now() - :age * interval '1 second'"
    return _make_due(connection, condition, limit, sources=as_array(sources), age=older_than)


def renew(connection: Connection, kind: AggregateType, key: UUID) -> None:
    condition = (
        "aggregate_id = :key AND aggregate_type = :kind AND finished_at IS NULL AND due_at < now()"
    )
    _make_due(connection, condition, None, kind=kind, key=key)
