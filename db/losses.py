"""The users and companies that have lost access in the last ten minutes."""

from collections.abc import Collection
from uuid import UUID

from sqlalchemy import Connection

from db.bulk import as_array, run
from domain.events import AggregateType


def lock(connection: Connection) -> None:
    """It makes the count exact across workers. Take it late, since it is held until the commit."""
    run(connection, "SELECT pg_advisory_xact_lock(hashtext('talent-sync losses'))")


def recent(
    connection: Connection, kind: AggregateType, ids: Collection[UUID]
) -> tuple[int, set[UUID]]:
    """How many there are in all, and which of these are among them."""
    run(connection, "DELETE FROM sync.losses WHERE at < now() - interval '10 minutes'")
    total = run(connection, "SELECT count(*) FROM sync.losses").scalar_one()
    query = "SELECT id FROM sync.losses WHERE id = ANY(:ids) AND type = :kind"
    return total, set(run(connection, query, kind=kind, ids=as_array(ids)).scalars())


def add(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> None:
    statement = """
        INSERT INTO sync.losses (id, type) SELECT unnest(CAST(:ids AS uuid[])), :kind
        ON CONFLICT (id, type) DO UPDATE SET at = now()
    """
    run(connection, statement, kind=kind, ids=as_array(ids))


def clear(connection: Connection) -> None:
    run(connection, "DELETE FROM sync.losses")


def with_signed_in_users(connection: Connection, company_ids: Collection[UUID]) -> set[UUID]:
    query = """
        SELECT company FROM unnest(CAST(:ids AS uuid[])) company WHERE EXISTS (
            SELECT FROM identity.users
            WHERE company_id = company AND status <> 'Archived' AND coalesce(local_status, status) = 'Active'
        )
    """
    return set(run(connection, query, ids=as_array(company_ids)).scalars())
