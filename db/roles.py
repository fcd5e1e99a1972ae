"""Role assignments, and who or what granted and revoked them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from uuid import UUID

from sqlalchemy import Connection

from db.bulk import as_array, fetch, load, new_ids, run, try_lock_rows, unnested, uuid_array
from domain.entities import SYSTEM, Role, RoleChange
from domain.role_recovery import Assignment

_COLUMNS = "id, user_id, role, scope_type, scope_id"


def live(connection: Connection, ids: Collection[UUID]) -> dict[UUID, list[Role]]:
    query = f"""
        SELECT {_COLUMNS} FROM identity.role_assignments WHERE user_id = ANY(:ids) AND revoked_at IS NULL
    """
    roles = defaultdict(list)
    for role in load(connection, Role, query, ids=as_array(ids)) if ids else ():
        roles[role.user_id].append(role)
    return roles


def try_lock_live(connection: Connection, ids: Collection[UUID]) -> tuple[list[Role], set[UUID]]:
    """Lock the users' live roles without waiting. Return them, and the users of any that others hold."""
    return try_lock_rows(
        connection,
        Role,
        "identity.role_assignments",
        ids,
        lock="NO KEY UPDATE",
        columns=_COLUMNS,
        owner="user_id",
        where="revoked_at IS NULL",
    )


def save(connection: Connection, roles: Sequence[Role], actor: str) -> None:
    """Insert the roles that have no id, even if the task revoked them again, and revoke the others.

    Each change of one user takes a microsecond of its own, so that `roles restore` can tell their order.
    """
    types = {
        **dict.fromkeys(("id", "user_id", "scope_id", "grant_event", "event", "company"), "uuid"),
        **dict.fromkeys(("role", "scope_type"), "text"),
        **dict.fromkeys(("grant_step", "step"), "int"),
    }
    at = "statement_timestamp() + {} * interval '1 microsecond'".format
    columns = "revoked_at, sync_revoked_by, sync_revoked_event_id, sync_revoked_in_company"
    revocation = (
        f"{at('new.step')}, CASE WHEN new.step IS NOT NULL THEN :actor END, new.event, new.company"
    )
    if not roles:
        return
    new, parameters = unnested(types, map(_row, roles))
    statement = f"""
        INSERT INTO identity.role_assignments (id, user_id, role, scope_type, scope_id,
            sync_granted_at, sync_granted_by, sync_granted_event_id, {columns})
        SELECT (CAST(:new_ids AS uuid[]))[row_number() OVER ()], user_id, role, scope_type, scope_id,
            {at("grant_step")}, :actor, grant_event, {revocation}
        FROM {new} WHERE id IS NULL
    """
    if any(role.id for role in roles):
        # It is one statement, so that all the steps count from one time.
        statement = f"""
            WITH revoking AS (
                UPDATE identity.role_assignments old SET (@{columns}) = ({revocation})
                FROM {new} WHERE old.@id = new.id AND old.@revoked_at IS NULL
            ) {statement}
        """
    run(connection, statement, actor=actor, new_ids=uuid_array(new_ids(len(roles))), **parameters)


def _row(role: Role) -> tuple[object, ...]:
    granted, revoked = role.granted or RoleChange(), role.revoked
    return (
        *(role.id, role.user_id, role.scope_id, granted.event_id),
        *((revoked.event_id, revoked.company_id) if revoked else (None, None)),
        *(role.role, role.scope_type, granted.step, revoked and revoked.step),
    )


def users_with_revoked_roles(
    connection: Connection, since: datetime, only: Collection[UUID]
) -> list[UUID]:
    """Return the users from whom the sync has taken a role since that time."""
    query = f"""
        SELECT DISTINCT user_id FROM identity.role_assignments
        WHERE sync_revoked_by = '{SYSTEM}' AND revoked_at >= :since
            {"AND user_id = ANY(:only)" if only else ""}
        ORDER BY user_id
    """
    return [key for (key,) in fetch(connection, query, since=since, only=as_array(only))]


def assignments(connection: Connection, ids: Collection[UUID]) -> dict[UUID, list[Assignment]]:
    query = """
        SELECT id, user_id, role, scope_type, scope_id, sync_granted_at AS granted_at,
            sync_granted_by AS granted_by, revoked_at, sync_revoked_by AS revoked_by,
            sync_revoked_in_company AS revoked_in_company
        FROM identity.role_assignments WHERE user_id = ANY(:ids)
    """
    found = defaultdict(list)
    for each in load(connection, Assignment, query, ids=as_array(ids)):
        found[each.user_id].append(each)
    return found
