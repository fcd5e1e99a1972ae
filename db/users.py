"""Loading and saving the users of a batch, with their roles and sessions."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from uuid import UUID

from sqlalchemy import Connection

from db.bulk import as_array, as_json, load, run
from db.entities import USERS
from domain.entities import SYNC_SOURCE, Holder, Role, User
from domain.inbox import Entry
from domain.status import StatusVersions
from domain.users import Surroundings, UserReplica

_SESSIONS = "identity.refresh_sessions WHERE user_id = ANY(:ids) AND status = 'Active'"
_ROLES = "identity.role_assignments WHERE user_id = ANY(:ids) AND revoked_at IS NULL"


def load_replicas(
    connection: Connection, due: Mapping[UUID, list[Entry]], versions: Mapping[UUID, StatusVersions]
) -> dict[UUID, UserReplica]:
    """Those whose rows other code keeps locked are left out."""
    rows, locked = USERS.lock_free(connection, due)
    roles = live_roles(connection, rows)
    snapshots = [entry.event.user for each in due.values() for entry in each if entry.event.user]
    around = surroundings(
        connection,
        {fields.company_id for fields in snapshots if fields.company_id},
        {fields.phone_number for fields in snapshots if fields.phone_number},
    )
    return {
        key: UserReplica(rows.get(key), versions[key], roles[key], around)
        for key in due
        if key not in locked
    }


def live_roles(connection: Connection, ids: Collection[UUID]) -> dict[UUID, list[Role]]:
    query = f"SELECT id, user_id, role, scope_type, scope_id FROM {_ROLES}"
    roles = defaultdict(list)
    for role in load(connection, Role, query, ids=as_array(ids)) if ids else ():
        roles[role.user_id].append(role)
    return roles


def surroundings(
    connection: Connection, company_ids: Collection[UUID], numbers: Collection[str]
) -> Surroundings:
    query = (
        f"SELECT id FROM identity.companies WHERE id = ANY(:ids) AND sync_source = '{SYNC_SOURCE}'"
    )
    companies = run(connection, query, ids=as_array(company_ids)).scalars() if company_ids else ()
    query = f"""
        SELECT id, phone_number, sync_source IS NOT DISTINCT FROM '{SYNC_SOURCE}' AS from_talent
        FROM identity.users WHERE phone_number = ANY(:numbers) AND status <> 'Archived'
    """
    holders = load(connection, Holder, query, numbers=as_array(numbers)) if numbers else ()
    return Surroundings(set(companies), {holder.phone_number: holder for holder in holders})


def save_replicas(connection: Connection, changed: list[UserReplica]) -> set[UUID]:
    """Returns the ids of those left unwritten, since other code keeps a row that they need locked."""
    users = {replica.row.id: replica for replica in changed if replica.row}
    signed_out = {key for key, replica in users.items() if replica.revokes_sessions}
    locked = _locked(connection, "user_id", _SESSIONS, "NO KEY UPDATE", signed_out)
    losing = {key for key, replica in users.items() if replica.revoked_roles}
    locked |= _locked(connection, "user_id", _ROLES, "NO KEY UPDATE", losing)
    joining = {key: replica.new_company for key, replica in users.items() if replica.new_company}
    companies = "identity.companies WHERE id = ANY(:ids)"
    closed = _locked(connection, "id", companies, "KEY SHARE", set(joining.values()))
    locked |= {key for key, company in joining.items() if company in closed}

    free = [replica for key, replica in users.items() if key not in locked]
    USERS.save(connection, [replica.row for replica in free if replica.row])
    _save_roles(
        connection,
        granted=[role for replica in free for role in replica.roles if role.id is None],
        revoked=[role for replica in free for role in replica.revoked_roles],
    )
    revoke_sessions(connection, signed_out - locked)
    return locked


def _locked(connection: Connection, owner: str, rows: str, lock: str, ids: set[UUID]) -> set[UUID]:
    """Lock those of the rows that are free, and return the owners of the others."""
    query = (
        f"SELECT {owner} FROM {rows} AND id NOT IN (SELECT id FROM {rows} FOR {lock} SKIP LOCKED)"
    )
    return set(run(connection, query, ids=as_array(ids)).scalars() if ids else ())


def revoke_sessions(connection: Connection, ids: Collection[UUID]) -> None:
    statement = """
        UPDATE identity.refresh_sessions SET status = 'Revoked', revoked_at = now()
        WHERE user_id = ANY(:ids) AND status = 'Active'
    """
    if ids:
        run(connection, statement, ids=as_array(ids))


def save_number(connection: Connection, row: User) -> None:
    """The one write to a user whom PIN created. Only an operator can ask for it, never the sync."""
    statement = (
        "UPDATE identity.users SET phone_number = :number, version = :version WHERE id = :id"
    )
    run(connection, statement, id=row.id, number=row.phone_number, version=row.version)


def _save_roles(connection: Connection, granted: list[Role], revoked: list[Role]) -> None:
    # A role that was granted and revoked within one task has no id, and is stored as revoked.
    statement = """
        WITH revoked AS (
            UPDATE identity.role_assignments SET revoked_at = now()
            WHERE id = ANY(:stored) AND revoked_at IS NULL
        )
        INSERT INTO identity.role_assignments (user_id, role, scope_type, scope_id, revoked_at)
        SELECT user_id, role, scope_type, scope_id, NULL
        FROM json_populate_recordset(NULL::identity.role_assignments, :granted)
        UNION ALL
        SELECT user_id, role, scope_type, scope_id, now()
        FROM json_populate_recordset(NULL::identity.role_assignments, :passing)
    """
    if granted or revoked:
        run(
            connection,
            statement,
            granted=as_json(granted),
            passing=as_json([role for role in revoked if role.id is None]),
            stored=as_array([role.id for role in revoked if role.id]),
        )
