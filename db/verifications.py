"""Holds the SQL of `verify`: what it reads about the replicas, and the record of its runs."""

from collections.abc import Collection, Mapping
from datetime import datetime
from uuid import UUID

from sqlalchemy import Connection

from db.bulk import as_array, as_json, fetch, run
from db.entities import of_type
from domain.entities import SYNC_SOURCE
from domain.events import AggregateType


def add(connection: Connection, drift: Mapping[str, int]) -> None:
    """Record a complete run, so that an alert can fire when a nightly run is missed or finds drift."""
    run(connection, "INSERT INTO sync.verifications (drift) VALUES (:drift)", drift=as_json(drift))


def last(connection: Connection) -> tuple[float, dict[str, int]]:
    """Return the Unix time at which the last run ended (0 if there was none), and what it found."""
    query = "SELECT extract(epoch FROM at)::float, drift FROM sync.verifications ORDER BY id DESC LIMIT 1"
    row = run(connection, query).first()
    return (row[0], row[1]) if row else (0, {})


def unchanged_since(
    connection: Connection, kind: AggregateType, ids: Collection[UUID], time: datetime
) -> set[UUID]:
    """Return the ids of the aggregates to which nothing has been applied since `time`."""
    query = """
        SELECT local_id FROM identity.talent_sync_states
        WHERE local_id = ANY(:ids) AND aggregate_type IS NOT DISTINCT FROM :kind AND updated_at < :time
    """
    return set(run(connection, query, kind=kind, ids=as_array(ids), time=time).scalars())


def live_replicas(
    connection: Connection, kind: AggregateType, only: Collection[UUID], after: UUID, limit: int
) -> dict[bytes, int | None]:
    """Return the `replica_version` of a page of Talent's replicas, less the Archived, by their ids' bytes."""
    query = f"""
        SELECT uuid_send(id), replica_version FROM {of_type(kind).name}
        WHERE id > :after AND sync_source = '{SYNC_SOURCE}' AND status <> 'Archived'
            {"AND id = ANY(:only)" if only else ""}
        ORDER BY id LIMIT :limit
    """
    return dict(fetch(connection, query, only=as_array(only), after=after, limit=limit))


def count_usable_users(
    connection: Connection, ids: Collection[UUID], company_ids: Collection[UUID]
) -> int:
    """Count the Invited and Active users among these users, and among the users of these companies."""
    query = """
        SELECT count(*) FROM identity.users WHERE status IN ('Invited', 'Active') AND (
            id IN (SELECT unnest(CAST(:ids AS uuid[])))
            OR company_id IN (SELECT unnest(CAST(:companies AS uuid[])))
        )
    """
    count = run(connection, query, ids=as_array(ids), companies=as_array(company_ids)).scalar_one()
    return int(count)
