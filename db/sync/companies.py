"""Loading and saving companies."""

from collections.abc import Collection, Mapping
from uuid import UUID

from sqlalchemy import Connection, text

from db.sync import entities
from db.tables import companies
from domain.companies import CompanyReplica, slug_choices
from domain.decide import Entry
from domain.entities import Company
from domain.status import Marks


def lock_rows(connection: Connection, ids: Collection[UUID]) -> dict[UUID, Company]:
    # NO KEY, so that users can be added to a company while it is being changed.
    return entities.lock(connection, companies, Company, ids, "NO KEY UPDATE")


def replicas(
    connection: Connection, entries: Mapping[UUID, list[Entry]], marks: Mapping[UUID, Marks]
) -> dict[UUID, CompanyReplica]:
    rows = lock_rows(connection, entries)
    wanted = {
        slug
        for key in entries.keys() - rows.keys()
        for entry in entries[key]
        if entry.event.tenant and entry.event.tenant.name
        for slug in slug_choices(entry.event.tenant.name, key)
    }
    query = text("SELECT slug FROM identity.companies WHERE slug = ANY(:slugs)")
    taken = set(connection.scalars(query, {"slugs": list(wanted)})) if wanted else set()
    return {key: CompanyReplica(rows.get(key), marks.get(key, Marks()), taken) for key in entries}


def save(connection: Connection, changed: list[CompanyReplica]) -> list[str]:
    """Write the changed companies, and return what others may have been waiting for."""
    rows = [replica.row for replica in changed if replica.row]
    entities.upsert(
        connection,
        companies,
        sorted(rows, key=lambda row: row.slug),
        at_creation={"slug": "slug", "type": "type", "external_talent_tenant_id": "id"},
    )
    return [str(row.id) for row in rows]
