"""Reads who is part of the open mass change, those before the limit included."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from uuid import UUID

from sqlalchemy import Connection

from db.bulk import as_array, fetch, load, run
from db.listing import Listing
from domain.changes import Effect
from domain.entities import SYSTEM, User
from domain.events import AggregateType, Code

# Each is asked of a row of `sync.losses`, and is shown as a further effect.
_STATES: dict[Effect, str] = {
    "held": f"""EXISTS (
        SELECT FROM sync.set_aside WHERE aggregate_id = losses.id AND code = '{Code.HELD}' OFFSET 0
    )""",
    # The user had a role before its first counted change, and has not got it back.
    "roles_revoked": f"""EXISTS (
        SELECT FROM identity.role_assignments lost
        WHERE user_id = losses.id AND sync_revoked_by = '{SYSTEM}' AND revoked_at >= first_at
            AND coalesce(sync_granted_at < first_at, true) AND NOT EXISTS (
                SELECT FROM identity.role_assignments live WHERE user_id = losses.id AND revoked_at IS NULL
                    AND (role, scope_id) IS NOT DISTINCT FROM (lost.role, lost.scope_id)
            ) OFFSET 0
    )""",
}


@dataclass(frozen=True)
class Counted:
    aggregate_type: AggregateType
    id: UUID
    effects: list[Effect]


def began_at(connection: Connection) -> datetime | None:
    """Return when the first counted change applied."""
    began: datetime | None = run(connection, "SELECT min(first_at) FROM sync.losses").scalar()
    return began


def counts(connection: Connection) -> dict[Effect, int]:
    """Count the users and companies by the kind of their change, the most frequent first."""
    query = "SELECT effect, count(*) FROM sync.losses, unnest(effects) effect GROUP BY 1 ORDER BY 2 DESC, 1"
    return dict(fetch(connection, query))


def standing_of_users(connection: Connection, ids: Collection[UUID]) -> list[User]:
    """Return the users with only the columns that their roles depend on, and their Version."""
    query = "SELECT id, type, status, company_id, version FROM identity.users WHERE id = ANY(:ids)"
    return load(connection, User, query, ids=as_array(ids))


def counted(effect: Effect | None = None) -> Listing[Counted]:
    """List them all, or those with one effect. `roles_revoked` means that the roles are still missing."""
    states = ", ".join(f"CASE WHEN {sql} THEN '{name}' END" for name, sql in _STATES.items())
    query = f"""
        SELECT type AS aggregate_type, id, effects || array_remove(ARRAY[{states}], NULL) AS effects
        FROM sync.losses WHERE {_STATES.get(effect, ":effect = ANY(effects)") if effect else "true"}
    """
    return Listing(Counted, query, {"effect": effect})
