"""Loading and saving the companies of a batch."""

from collections.abc import Mapping
from uuid import UUID

from sqlalchemy import Connection

from db.bulk import as_array, run
from db.entities import COMPANIES
from domain.companies import CompanyReplica, slug_choices
from domain.inbox import Entry
from domain.status import StatusVersions


def load_replicas(
    connection: Connection, due: Mapping[UUID, list[Entry]], versions: Mapping[UUID, StatusVersions]
) -> dict[UUID, CompanyReplica]:
    """Those whose rows other code keeps locked are left out."""
    rows, locked = COMPANIES.lock_free(connection, due)
    wanted = {
        slug
        for key in due.keys() - rows.keys()
        for entry in due[key]
        if entry.event.tenant and entry.event.tenant.name
        for slug in slug_choices(entry.event.tenant.name, key)
    }
    query = "SELECT slug FROM identity.companies WHERE slug = ANY(:slugs)"
    taken = set(run(connection, query, slugs=as_array(wanted)).scalars())
    return {
        key: CompanyReplica(rows.get(key), versions[key], taken) for key in due if key not in locked
    }


def save_replicas(connection: Connection, changed: list[CompanyReplica]) -> set[UUID]:
    """Returns the ids of those that could not be written for a lock: a company needs no other."""
    COMPANIES.save(connection, [replica.row for replica in changed if replica.row])
    return set()
