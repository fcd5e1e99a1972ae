"""Finds users and companies, and lists a company's users. People's names are masked."""

from collections.abc import Sequence
from dataclasses import dataclass
from uuid import UUID

from sqlalchemy import Connection

from admin.actions.display import visible_fields
from admin.actions.paging import Page, page
from admin.actions.refusals import Invalid, checked_text
from db import reading_settings, set_aside
from db.engine import transaction
from db.entities import COMPANIES, USERS
from db.reports import search
from db.reports.search import MOST_MATCHES, Clues, Found
from domain.entities import User
from domain.entries import SetAside
from domain.events import NIL, AggregateType, Event, UserFields
from domain.wire import phones, spelling


@dataclass(frozen=True)
class Match:
    """A user or a company. If PIN has no row, `status` is null and the rest is from a set-aside snapshot."""

    aggregate_type: AggregateType
    id: UUID
    matched_by: str
    name: str | None
    type: str | None
    status: str | None
    company_id: UUID | None = None
    company_name: str | None = None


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
        matches = _describe(connection, found[:MOST_MATCHES])
    return Matches(matches, None, has_more=len(found) > MOST_MATCHES)


def users_of(company_id: UUID, cursor: UUID | None, limit: int) -> Page[Match]:
    def fetch(most: int) -> list[Match]:
        return _describe(connection, search.users_of(connection, company_id, cursor, most))

    with transaction() as connection:
        return page(fetch, limit)


def _describe(connection: Connection, found: Sequence[Found]) -> list[Match]:
    users = USERS.read(connection, [each.id for each in found])
    people: dict[UUID, User | UserFields | None] = {
        each.id: users.get(each.id) or _newest_snapshot(connection, each).user
        for each in found
        if each.aggregate_type == "User"
    }
    employers = [each.company_id for each in people.values() if each and each.company_id]
    companies = COMPANIES.read(connection, [*employers, *(each.id for each in found)])

    def user(each: Found) -> Match:
        row, person = users.get(each.id), people[each.id] or UserFields()
        masked, company = (
            visible_fields(person, revealed=False),
            companies.get(person.company_id or NIL),
        )
        name = " ".join(filter(None, (masked["first_name"], masked["last_name"]))) or None
        kind, status = (row.type, row.status) if row else (None, None)
        employer = (person.company_id, company.name if company else None)
        return Match("User", each.id, each.matched_by, name, kind, status, *employer)

    def company(each: Found) -> Match:
        row = companies.get(each.id)
        fields = row or _newest_snapshot(connection, each).tenant
        name, kind = (fields.name, fields.type) if fields else (None, None)
        return Match("Tenant", each.id, each.matched_by, name, kind, row.status if row else None)

    return [user(each) if each.aggregate_type == "User" else company(each) for each in found]


def _newest_snapshot(connection: Connection, found: Found) -> Event:
    """Return the aggregate's newest set-aside snapshot, or an empty event if it has none."""
    aside = SetAside(set_aside.of_aggregates(connection, found.aggregate_type, [found.id]))
    return aside.newest_snapshot() or Event("Unreadable", found.aggregate_type)
