"""Loading and saving the users of a batch, with their roles and sessions."""

from collections.abc import Collection, Mapping
from uuid import UUID

from sqlalchemy import Connection

from db import roles
from db.bulk import as_array, load, run
from db.entities import USERS
from domain.entities import SYNC_SOURCE, SYSTEM, Holder, User
from domain.inbox import Entry
from domain.status import StatusVersions
from domain.users import Surroundings, UserReplica, may_be_held

_SESSIONS = "identity.refresh_sessions WHERE user_id = ANY(:ids) AND status = 'Active'"


def load_replicas(
    connection: Connection, due: Mapping[UUID, list[Entry]], versions: Mapping[UUID, StatusVersions]
) -> dict[UUID, UserReplica]:
    """Those whose rows other code keeps locked are left out."""
    rows, locked = USERS.lock_free(connection, due)
    live = roles.live(connection, rows)
    snapshots = [entry.event.user for each in due.values() for entry in each if entry.event.user]
    around = surroundings(
        connection,
        {fields.company_id for fields in snapshots if fields.company_id},
        {fields.phone_number for fields in snapshots if fields.phone_number},
        [key for key in rows if any(may_be_held(entry.event) for entry in due[key])],
    )
    return {
        key: UserReplica(rows.get(key), versions[key], live[key], around)
        for key in due
        if key not in locked
    }


def surroundings(
    connection: Connection,
    company_ids: Collection[UUID],
    numbers: Collection[str],
    holders_at_risk: Collection[UUID],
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
    query = """
        SELECT id FROM identity.users WHERE id = ANY(ARRAY(
            SELECT holder_id FROM sync.inbox WHERE holder_id = ANY(:ids)
        )) AND EXISTS (
            SELECT FROM sync.inbox
            WHERE holder_id = users.id AND event->'user'->>'phone_number' = phone_number
        )
    """
    claimed = (
        run(connection, query, ids=as_array(holders_at_risk)).scalars() if holders_at_risk else ()
    )
    return Surroundings(set(companies), {each.phone_number: each for each in holders}, set(claimed))


def save_replicas(connection: Connection, changed: list[UserReplica]) -> set[UUID]:
    """Returns the ids of those left unwritten, since other code keeps a row that they need locked."""
    users = {replica.row.id: replica for replica in changed if replica.row}
    signed_out = {key for key, replica in users.items() if replica.revokes_sessions}
    locked = _locked(connection, "user_id", _SESSIONS, "NO KEY UPDATE", signed_out)
    losing = {key for key, replica in users.items() if replica.revoked_roles}
    locked |= _locked(connection, "user_id", roles.LIVE, "NO KEY UPDATE", losing)
    joining = {key: replica.new_company for key, replica in users.items() if replica.new_company}
    companies = "identity.companies WHERE id = ANY(:ids)"
    closed = _locked(connection, "id", companies, "KEY SHARE", set(joining.values()))
    locked |= {key for key, company in joining.items() if company in closed}

    free = [replica for key, replica in users.items() if key not in locked]
    USERS.save(connection, [replica.row for replica in free if replica.row])
    granted = [role for replica in free for role in replica.roles if role.id is None]
    roles.save(
        connection, granted + [role for replica in free for role in replica.revoked_roles], SYSTEM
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
