"""Incidents: evidence that PIN may differ from Talent, or its readers from PIN, though no event failed."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from uuid import UUID

from sqlalchemy import Connection

from db.bulk import as_array, as_json, load, run
from db.engine import has_news_database
from runtime.logs import log

Kind = Literal["GAP", "CONTRADICTION", "RESTORED", "UNPUBLISHABLE", "MASS_CHANGE"]


@dataclass(frozen=True)
class Evidence:
    """`detail` says what happened and what to do. A kind has one open incident for each `subject`."""

    kind: Kind
    detail: str
    subject: str = ""
    aggregate_type: str | None = None
    external_id: UUID | None = None


@dataclass(frozen=True)
class Incident:
    """It holds no personal data."""

    id: int
    kind: Kind
    aggregate_type: Literal["Tenant", "User"] | None
    external_id: UUID | None
    detail: str
    opened_at: datetime


FIRST_NEWS_ID = 1_000_000_000  # In a news database, so that an id names one incident of the two.

_COLUMNS = "id, kind, aggregate_type, external_id, detail, opened_at"


def number_as_news(connection: Connection) -> None:
    statement = """
        SELECT setval('ops.incidents_id_seq', greatest(last_value, :first)) FROM ops.incidents_id_seq
    """
    run(connection, statement, first=FIRST_NEWS_ID)


def _own(news: bool) -> str:
    """Both URLs may lead to one database, whose incidents must not show twice."""
    return f"id {'>=' if news else '<'} {FIRST_NEWS_ID}" if has_news_database() else "true"


def open_(connection: Connection, evidence: Sequence[Evidence]) -> None:
    statement = f"""
        INSERT INTO ops.incidents (kind, subject, aggregate_type, external_id, detail)
        SELECT kind, subject, aggregate_type, external_id, detail
        FROM json_populate_recordset(NULL::ops.incidents, :evidence)
        ON CONFLICT (kind, subject) WHERE closed_at IS NULL DO NOTHING
        RETURNING {_COLUMNS}
    """
    for each in (
        load(connection, Incident, statement, evidence=as_json(evidence)) if evidence else ()
    ):
        log.warning(
            "incident", id=each.id, kind=each.kind, external_id=each.external_id, detail=each.detail
        )


def listed(
    connection: Connection,
    ids: Collection[int] | None,
    kind: Kind | None,
    after: int | None,
    limit: int,
    news: bool,
) -> list[Incident]:
    """The open ones that meet every condition given, oldest first."""
    query = f"""
        SELECT {_COLUMNS} FROM ops.incidents WHERE closed_at IS NULL AND id > :after AND {_own(news)}
            {"AND id = ANY(:ids)" if ids else ""} {"AND kind = :kind" if kind else ""}
        ORDER BY id LIMIT :limit
    """
    return load(
        connection,
        Incident,
        query,
        ids=as_array(ids or ()),
        kind=kind,
        after=after or 0,
        limit=limit,
    )


def about(connection: Connection, kind: Kind, subjects: Collection[str]) -> list[Incident]:
    query = f"""
        SELECT {_COLUMNS} FROM ops.incidents
        WHERE kind = :kind AND subject = ANY(:subjects) AND closed_at IS NULL
    """
    return load(connection, Incident, query, kind=kind, subjects=as_array(subjects))


def by_id(connection: Connection, key: int) -> tuple[Incident, datetime | None] | None:
    """With the time at which it was closed, if it was."""
    row = run(
        connection, f"SELECT {_COLUMNS}, closed_at FROM ops.incidents WHERE id = :id", id=key
    ).first()
    return (Incident(*row[:-1]), row.closed_at) if row else None


def known(connection: Connection, ids: Collection[int]) -> set[int]:
    query = "SELECT id FROM ops.incidents WHERE id = ANY(:ids)"
    return set(run(connection, query, ids=as_array(ids)).scalars())


def counts(connection: Connection, news: bool) -> dict[Kind, int]:
    query = f"SELECT kind, count(*) FROM ops.incidents WHERE closed_at IS NULL AND {_own(news)} GROUP BY kind"
    return {row.kind: row[1] for row in run(connection, query)}


def close(connection: Connection, ids: Collection[int]) -> list[Incident]:
    """Returns those that were still open."""
    statement = f"""
        UPDATE ops.incidents SET closed_at = now() WHERE id = ANY(:ids) AND closed_at IS NULL
        RETURNING {_COLUMNS}
    """
    return load(connection, Incident, statement, ids=as_array(ids))
