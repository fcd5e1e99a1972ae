"""The count of users and companies that have lost access in the last ten minutes."""

from collections.abc import Collection
from uuid import UUID

from sqlalchemy import Connection

from db import incidents
from db.bulk import as_array, run
from domain.events import AggregateType
from domain.safeguards.mass_change import LossCount


def lock_count(
    connection: Connection, kind: AggregateType, ids: Collection[UUID], limit: int
) -> LossCount | None:
    """Lock and return the count, for a task that could take access from these users or companies.

    Return None if none of them is in use. The lock makes the count exact across workers. Once the
    incident is open there is nothing left to count, and tasks no longer take turns.
    """
    if not (limit and ids and (in_use := _in_use(connection, kind, ids))):
        return None
    if not _is_open(connection):
        run(connection, "SELECT pg_advisory_xact_lock(hashtext('talent-sync losses'))")
        if not _is_open(connection):
            run(connection, "DELETE FROM sync.losses WHERE at < now() - interval '10 minutes'")
            rows = run(connection, "SELECT type, id FROM sync.losses").all()
            counted = {key for its_kind, key in rows if its_kind == kind}
            return LossCount(False, limit - len(rows), counted, in_use)
    return LossCount(True, companies_in_use=in_use)


def save_count(connection: Connection, kind: AggregateType, count: LossCount, limit: int) -> None:
    """Store the new losses, and open the incident if they have passed the limit."""
    statement = """
        INSERT INTO sync.losses (id, type) SELECT unnest(CAST(:ids AS uuid[])), :kind
        ON CONFLICT (id, type) DO UPDATE SET at = now()
    """
    detail = (
        f"More than {limit:,} users and companies lost access within ten minutes. Deletions and cleared "
        "phones of people who have signed in are now HELD dead letters, and a held deletion blocks. Ask "
        "Talent whether it is meant. If it is, run `talent-sync dlq replay --code HELD`. If not, its "
        "correction mends what is held, and `talent-sync roles restore` the rest. Then close this."
    )
    if count.added:
        run(connection, statement, kind=kind, ids=as_array(set(count.added)))
    if count.is_over_limit:
        incidents.open_(connection, [incidents.Evidence("MASS_CHANGE", detail)])


def clear_count(connection: Connection) -> None:
    run(connection, "DELETE FROM sync.losses")


def _is_open(connection: Connection) -> bool:
    """Return whether the incident is open. If so, nobody can close it until we commit."""
    query = "SELECT FROM ops.incidents WHERE kind = 'MASS_CHANGE' AND closed_at IS NULL FOR SHARE"
    return run(connection, query).rowcount > 0


def _in_use(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> set[UUID]:
    """Return the users who have signed in to PIN, or the companies that have such a user."""
    signed_in = "coalesce(local_status, status) = 'Active'"
    own = "id = chosen" if kind == "User" else "company_id = chosen AND status <> 'Archived'"
    query = f"""
        SELECT chosen FROM unnest(CAST(:ids AS uuid[])) chosen
        WHERE EXISTS (SELECT FROM identity.users WHERE {own} AND {signed_in} OFFSET 0)
    """
    return set(run(connection, query, ids=as_array(ids)).scalars())
