"""Loads the companies or users of a batch with the rows around them, and saves what changed.

Loading locks every row that the events may need, so saving can wait only on a unique index.
An aggregate is left out if other code holds such a row.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection

from db import former_contacts, outbox, roles
from db.bulk import as_array, fetch, run, try_lock_rows
from db.entities import COMPANIES, USERS, EntityTable, of_type
from domain.companies import CompanyReplica, slug_choices
from domain.entities import SYNC_SOURCE, SYSTEM, Holder
from domain.entries import Entry
from domain.events import AggregateType
from domain.safeguards.mass_change import may_release_number
from domain.status import AggregateState
from domain.users import RelatedRows, UserReplica, number_in_use

Entries = Mapping[UUID, Sequence[Entry]]
States = Mapping[UUID, AggregateState]


class _Row(Struct, gc=False):
    id: UUID
    sync_source: str | None = None


@dataclass(frozen=True)
class Loaded:
    replicas: Mapping[UUID, CompanyReplica | UserReplica]  # In the order of their first entries.
    busy: set[UUID]  # The aggregates that were left out.
    at_risk: Collection[UUID]  # The replicas whose access their entries could change.
    awaited: Collection[UUID] = ()  # Missing companies, and the holders of wanted numbers.


def load(connection: Connection, kind: AggregateType, entries: Entries, states: States) -> Loaded:
    """Make a replica for each aggregate in `entries` whose rows can all be locked."""
    return (_load_users if kind == "User" else _load_companies)(connection, entries, states)


def _load_companies(connection: Connection, entries: Entries, states: States) -> Loaded:
    rows, busy = COMPANIES.try_lock(connection, entries)
    wanted = {
        slug
        for key in entries.keys() - rows.keys()
        for entry in entries[key]
        if entry.event.tenant and entry.event.tenant.name
        for slug in slug_choices(entry.event.tenant.name, key)
    }
    query = "SELECT slug::text FROM identity.companies WHERE slug = ANY(:slugs)"
    taken = set(run(connection, query, slugs=as_array(wanted)).scalars() if wanted else ())
    companies = {
        key: CompanyReplica(rows.get(key), states[key], taken) for key in entries if key not in busy
    }
    return Loaded(
        companies, busy, [key for key in rows if companies[key].may_lose_access(entries[key])]
    )


class Needs(NamedTuple):
    """What the rules must know to judge some users' entries, beside those users' own rows."""

    companies: set[UUID]
    numbers: set[str]  # Those that a user wants, and does not have yet.
    at_risk: list[UUID]  # The users whose access could change.
    holdable: list[UUID]  # Those of them who could release a number.
    losing_roles: list[UUID]


def needs_of(users: Mapping[UUID, UserReplica], entries: Entries) -> Needs:
    companies, numbers, at_risk = set(), set(), []
    for key, user in users.items():
        own = entries[key]
        if user.row and user.may_lose_access(own):
            at_risk.append(key)
        for entry in own:
            if (fields := entry.event.user) and fields.company_id:
                companies.add(fields.company_id)
            if fields and fields.phone_number not in (None, number_in_use(user.row)):
                numbers.add(fields.phone_number or "")
    holdable = [key for key in at_risk if any(may_release_number(e.event) for e in entries[key])]
    losing_roles = [key for key in at_risk if users[key].may_lose_roles(entries[key])]
    return Needs(companies, numbers, at_risk, holdable, losing_roles)


def _load_users(connection: Connection, entries: Entries, states: States) -> Loaded:
    rows, busy = USERS.try_lock(connection, entries)
    related = RelatedRows()
    users = {key: UserReplica(rows.get(key), states[key], related) for key in entries}
    companies, numbers, at_risk, holdable, losing_roles = needs_of(users, entries)
    related.holders = _holders(connection, numbers)

    # A user who joins a company needs this lock for the foreign key.
    found, busy_companies = try_lock_rows(
        connection, _Row, COMPANIES.name, companies, lock="KEY SHARE", columns="id, sync_source"
    )
    related.companies = {each.id for each in found if each.sync_source == SYNC_SOURCE}
    related.companies |= busy_companies  # They exist, and their present users need no lock on them.
    for key, user in users.items() if busy_companies else ():
        if user.may_join(entries[key]) & busy_companies:
            busy.add(key)

    related.claimed = _claimed(connection, holdable)
    busy |= _try_lock_sessions(connection, at_risk)
    live, with_busy_roles = roles.try_lock_live(connection, losing_roles)
    for role in live:
        users[role.user_id].roles.append(role)

    for key in (busy := busy | with_busy_roles):
        del users[key]
    awaited = (companies - related.companies) | {each.id for each in related.holders.values()}
    return Loaded(users, busy, set(at_risk) - busy, awaited)


def _try_lock_sessions(connection: Connection, ids: Collection[UUID]) -> set[UUID]:
    """Lock the users' active sessions without waiting, and return the users of any that others hold."""
    table, active = "identity.refresh_sessions", "status = 'Active'"
    return try_lock_rows(
        connection, _Row, table, ids, lock="NO KEY UPDATE", owner="user_id", where=active
    )[1]


def related_rows(
    connection: Connection,
    company_ids: Collection[UUID],
    numbers: Collection[str],
    held_users: Collection[UUID],
) -> RelatedRows:
    """Return how these companies, numbers and held users stand, without locking them."""
    query = (
        f"SELECT id FROM identity.companies WHERE id = ANY(:ids) AND sync_source = '{SYNC_SOURCE}'"
    )
    companies = set(run(connection, query, ids=as_array(company_ids)).scalars())
    return RelatedRows(companies, _holders(connection, numbers), _claimed(connection, held_users))


def _holders(connection: Connection, numbers: Collection[str]) -> dict[str, Holder]:
    query = f"""
        SELECT id, phone_number::text, sync_source IS NOT DISTINCT FROM '{SYNC_SOURCE}'
        FROM identity.users WHERE phone_number = ANY(:numbers) AND status <> 'Archived'
    """
    rows = fetch(connection, query, numbers=as_array(numbers)) if numbers else ()
    return {row[1]: Holder(*row) for row in rows}


def _claimed(connection: Connection, ids: Collection[UUID]) -> set[UUID]:
    """Return the users whose present number a set-aside snapshot of another user wants."""
    query = """
        SELECT id FROM identity.users WHERE id = ANY(ARRAY(
            SELECT holder_id FROM sync.set_aside WHERE holder_id = ANY(:ids)
        )) AND EXISTS (
            SELECT FROM sync.set_aside
            WHERE holder_id = users.id AND event->'user'->>'phone_number' = phone_number
        )
    """
    return set(run(connection, query, ids=as_array(ids)).scalars() if ids else ())


def save(
    connection: Connection, kind: AggregateType, replicas: Iterable[CompanyReplica | UserReplica]
) -> None:
    """Write the changed rows with their roles and sessions, and add their messages to the outbox."""
    changed = [each for each in replicas if each.row is not each.stored_row]
    table: EntityTable[Any] = of_type(kind)
    new = [each.row for each in changed if each.stored_row is None]
    table.save(connection, new, [each.row for each in changed if each.stored_row is not None])
    users = [each for each in changed if isinstance(each, UserReplica)]
    former_contacts.note_changes(connection, users)
    granted = [role for each in users for role in each.roles if role.id is None]
    roles.save(
        connection, granted + [role for each in users for role in each.revoked_roles], SYSTEM
    )
    revoke_sessions(
        connection, [each.row.id for each in users if each.revokes_sessions and each.row]
    )
    outbox.add(connection, [message for each in changed for message in each.messages])


def revoke_sessions(connection: Connection, ids: Collection[UUID]) -> None:
    statement = """
        UPDATE identity.refresh_sessions SET @status = 'Revoked', @revoked_at = now()
        WHERE @user_id = ANY(:ids) AND @status = 'Active'
    """
    if ids:
        run(connection, statement, ids=as_array(ids))


def remove_number(connection: Connection, user_id: UUID) -> None:
    """Take the number from a user whom PIN created. Only an operator can ask for that, never the sync."""
    run(connection, "UPDATE identity.users SET @phone_number = NULL WHERE @id = :id", id=user_id)
