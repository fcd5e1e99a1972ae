"""Finds and names users and companies, for searches, lists and previews. People's names are masked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from sqlalchemy import Connection

from admin.actions.display import visible_fields
from admin.actions.refusals import Invalid, checked_text
from db import reading_settings
from db.engine import transaction
from db.entities import COMPANIES, USERS
from db.listing import Listing, Page
from db.reports import entries, search
from db.reports.search import MOST_MATCHES, Clues, Found
from domain.changes import Effect
from domain.events import NIL, AggregateType, Code
from domain.wire import phones, spelling

PEOPLE_LISTED = 1_000  # The most that one answer names, where there may be a million.


@dataclass(slots=True)  # A frozen one is slow to make, and a preview makes thousands.
class Person:
    """A user or a company, with the effects of an action on it. A record may name nobody."""

    aggregate_type: AggregateType
    external_id: UUID | None
    effects: Sequence[Effect] = ()
    note: str | None = None
    name: str | None = None
    company_name: str | None = None


@dataclass(frozen=True)
class Match:
    """A user or a company. If PIN has no row, `status` is null and the rest is from a stored snapshot."""

    aggregate_type: AggregateType
    id: UUID
    matched_by: str
    exact: bool
    name: str | None
    type: str | None
    status: str | None
    inn: str | None
    company_id: UUID | None
    company_name: str | None
    code: Code | None  # Why one of its events is set aside, if one is.


@dataclass(frozen=True)
class Matches(Page[Match]):
    has_more: bool = False  # The query was too wide to list them all.


def find(query: str) -> Matches:
    """Search by id, phone, email, company name, INN, OGRN, ticket, EventId or CorrelationId."""
    if not (text := checked_text(query, "query")):
        raise Invalid("query", "is empty")
    key = spelling.identifier_or_nil(text)
    with transaction(bitmaps=True) as connection:
        number = phones.normalise(text, reading_settings.in_force(connection).phone_region)
        event_id = spelling.derived_id(text) if key == NIL else key
        found = search.find(connection, Clues(text, None if key == NIL else key, event_id, number))
    with transaction() as connection:
        return Matches(_describe(connection, found[:MOST_MATCHES]), None, len(found) > MOST_MATCHES)


def users_of(company_id: UUID, only_stuck: bool = False) -> Listing[Match]:
    """List a company's users, and those whose set-aside snapshot names it."""
    found: Listing[Any] = search.users_of(company_id, only_stuck)
    return replace(found, describe=_describe)


def named(connection: Connection, people: Sequence[Person]) -> list[Person]:
    """Return the people with their masked names and their companies. Load their rows a part at a time."""
    result = []
    for start in range(0, len(people), PEOPLE_LISTED):
        part = people[start : start + PEOPLE_LISTED]
        found = [Found(each.aggregate_type, each.external_id or NIL, "id") for each in part]
        for person, match in zip(part, _describe(connection, found), strict=True):
            result.append(replace(person, name=match.name, company_name=match.company_name))
    return result


def by_id(ids: Iterable[UUID | None]) -> dict[UUID, Match]:
    """Describe whichever user or company has each of these ids."""
    found = [Found(kind, key, "id") for key in set(ids) if key for kind in ("Tenant", "User")]
    with transaction() as connection:
        return {each.id: each for each in _describe(connection, found) if each.name or each.status}


def _describe(connection: Connection, found: Sequence[Found]) -> list[Match]:
    """Describe each by its row in PIN, or else by its newest stored snapshot."""
    ids = {each.id for each in found} - {NIL}
    users, companies = USERS.read(connection, ids), COMPANIES.read(connection, ids)
    snapshots = entries.newest_snapshots(connection, ids - users.keys() - companies.keys())
    known: dict[tuple[str, UUID], Any] = {
        key: each.user or each.tenant for key, each in snapshots.items()
    }
    known |= {("User", key): row for key, row in users.items()}
    known |= {("Tenant", key): row for key, row in companies.items()}
    values = {key: visible_fields(each, revealed=False) for key, each in known.items() if each}
    employers = COMPANIES.read(
        connection, {each.get("company_id") or NIL for each in values.values()}
    )
    causes = search.causes(connection, ids)

    def match(each: Found) -> Match:
        value = values.get((each.aggregate_type, each.id), {}).get
        name = value("name") or " ".join(filter(None, (value("first_name"), value("last_name"))))
        employer = employers.get(value("company_id") or NIL)
        return Match(
            aggregate_type=each.aggregate_type,
            id=each.id,
            matched_by=each.matched_by,
            exact=each.is_exact,
            name=name or None,
            **{field: value(field) for field in ("type", "status", "inn", "company_id")},
            company_name=employer.name if employer else None,
            code=causes.get(each.id),
        )

    return list(map(match, found))
