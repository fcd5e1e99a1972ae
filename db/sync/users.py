"""Loading and saving users, with their roles and sessions."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from uuid import UUID

from sqlalchemy import Connection, text

from db.common.rows import as_array, as_json, load
from db.sync import entities
from db.tables import users
from domain.decide import Entry
from domain.entities import SYNC_SOURCE, Holder, Role, User
from domain.status import Marks
from domain.users import Surroundings, UserReplica


def lock_rows(connection: Connection, ids: Collection[UUID]) -> dict[UUID, User]:
    # The full lock also stops a new session or role, whose foreign key needs the row, from
    # slipping in between our revoking and our commit.
    return entities.lock(connection, users, User, ids, "UPDATE")


def live_roles(connection: Connection, ids: Collection[UUID]) -> dict[UUID, list[Role]]:
    query = """
        SELECT id, user_id, role, scope_type, scope_id FROM identity.role_assignments
        WHERE user_id = ANY(:ids) AND revoked_at IS NULL
    """
    roles = defaultdict(list)
    for role in load(connection, Role, query, ids=as_array(ids)) if ids else ():
        roles[role.user_id].append(role)
    return roles


def replicas(
    connection: Connection, entries: Mapping[UUID, list[Entry]], marks: Mapping[UUID, Marks]
) -> dict[UUID, UserReplica]:
    rows = lock_rows(connection, entries)
    roles = live_roles(connection, rows)
    around = _surroundings(connection, entries)
    return {
        key: UserReplica(rows.get(key), marks.get(key, Marks()), roles[key], around)
        for key in entries
    }


def _surroundings(connection: Connection, entries: Mapping[UUID, list[Entry]]) -> Surroundings:
    snapshots = [
        entry.event.user for each in entries.values() for entry in each if entry.event.user
    ]
    if not snapshots:
        return Surroundings(set(), {})
    companies = connection.scalars(
        text("SELECT id FROM identity.companies WHERE id = ANY(:ids) AND sync_source = :source"),
        {
            "ids": as_array({fields.company_id for fields in snapshots if fields.company_id}),
            "source": SYNC_SOURCE,
        },
    )
    holders = load(
        connection,
        Holder,
        """
            SELECT id, phone_number, sync_source IS NOT DISTINCT FROM :source AS from_talent
            FROM identity.users WHERE phone_number = ANY(:numbers) AND status <> 'Archived'
        """,
        numbers=as_array({fields.phone_number for fields in snapshots if fields.phone_number}),
        source=SYNC_SOURCE,
    )
    return Surroundings(set(companies), {holder.phone_number: holder for holder in holders})


def save(connection: Connection, changed: list[UserReplica]) -> list[str]:
    """Write the changed users, and return what others may have been waiting for."""
    rows = [replica.row for replica in changed if replica.row]
    entities.upsert(
        connection,
        users,
        sorted(rows, key=lambda row: row.phone_number or ""),
        at_creation={
            "type": "type",
            "external_talent_user_id": "id",
            "contacts_managed_by": "'TalentSync'",
            "registered_via": "'TalentSync'",
        },
    )
    _save_roles(
        connection,
        live=[role for replica in changed for role in replica.roles if role.id is None],
        revoked=[role for replica in changed for role in replica.revoked_roles],
    )
    if signed_out := [each.row.id for each in changed if each.row and each.revokes_sessions]:
        revoke_sessions(connection, signed_out)
    return [number for replica in changed for number in replica.released_numbers]


def revoke_sessions(connection: Connection, ids: Collection[UUID]) -> None:
    connection.execute(
        text("""
            UPDATE identity.refresh_sessions SET status = 'Revoked', revoked_at = now()
            WHERE user_id = ANY(:ids) AND status = 'Active'
        """),
        {"ids": as_array(ids)},
    )


def _save_roles(connection: Connection, live: list[Role], revoked: list[Role]) -> None:
    if not live and not revoked:
        return
    # A role that was granted and revoked within one task has no id, and is stored as revoked.
    connection.execute(
        text("""
            WITH revoked AS (
                UPDATE identity.role_assignments SET revoked_at = now()
                WHERE id = ANY(:stored) AND revoked_at IS NULL
            )
            INSERT INTO identity.role_assignments (user_id, role, scope_type, scope_id, revoked_at)
            SELECT user_id, role, scope_type, scope_id, NULL
            FROM json_populate_recordset(NULL::identity.role_assignments, :live)
            UNION ALL
            SELECT user_id, role, scope_type, scope_id, now()
            FROM json_populate_recordset(NULL::identity.role_assignments, :passing)
        """),
        {
            "live": as_json(live),
            "passing": as_json([role for role in revoked if role.id is None]),
            "stored": as_array([role.id for role in revoked if role.id]),
        },
    )
