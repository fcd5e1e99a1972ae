"""One aggregate: how it stands, how it came to, and why its user cannot sign in."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from msgspec.structs import asdict
from sqlalchemy import Connection

from admin.actions import audit, conflicts, explaining
from admin.actions.conflicts import Conflict
from admin.actions.masking import shown
from admin.actions.paging import Page, page
from admin.actions.refusals import Invalid, NotFound, checked_text, required_reason
from db import aggregates, reading_settings, roles
from db.engine import transaction
from db.entities import COMPANIES, USERS
from db.reports import dlq, lookup
from db.reports.dlq import Filter
from db.reports.lookup import Awaiting, EntryRow, Match, SyncStateRow, Ticket
from domain.entities import Entity, Role
from domain.events import NIL, NO_VERSION, AggregateType, Code
from domain.status import StatusVersions
from domain.sync_state import SyncStatus
from domain.wire import phones, spelling

_ROLE_FIELDS = ("user_id", "role", "scope_type", "scope_id", "id")


@dataclass(frozen=True)
class Happening:
    """One record and what became of it. While `state` is `dead`, `id` is a dead letter's."""

    id: int
    event_id: UUID | None
    kind: str
    version: int | None
    status: str | None
    fields: dict[str, Any]
    occurred_at: datetime | None
    received_at: datetime
    finished_at: datetime | None
    due_at: datetime | None
    source: str
    position: str
    correlation_id: str | None
    state: str
    action: str | None
    reason: str | None
    error: str | None
    changes: (
        dict[str, list[str]] | None
    )  # Names only. None for an event from before they were noted.
    outcome: str


@dataclass(frozen=True)
class Inspection:
    """`barriers` say what keeps it from being used, and `remarks` what else a person should know."""

    aggregate_type: AggregateType
    id: UUID
    revealed: bool
    verdict: str
    barriers: list[str]
    remarks: list[str]
    row: dict[str, Any] | None
    company_name: str | None
    sync_state: SyncStateRow | None
    roles: list[dict[str, Any]]
    tickets: list[Ticket]
    conflicts: list[Conflict]
    events: list[Happening]


def find(query: str) -> list[Match]:
    """By id, phone or email, in any spelling. The likeliest to be in trouble comes first."""
    text = checked_text(query, "query") or ""
    with transaction(scans=True) as connection:
        if (key := spelling.identifier_or_nil(text)) != NIL:
            return lookup.by_id(connection, key)
        if "@" in text:
            return lookup.by_contact(connection, "email", text)
        if number := phones.normalise(text, reading_settings.in_force(connection).phone_region):
            return lookup.by_contact(connection, "phone_number", number)
    raise Invalid("query", "is not an id, an email, or a phone number with its area code")


def inspect(kind: AggregateType, key: UUID) -> Inspection:
    with transaction() as connection:
        return _inspect(connection, kind, key, revealed=False)


def reveal(kind: AggregateType, key: UUID, actor: str, reason: str | None) -> Inspection:
    """With names, phones and emails, a conflicting account's too. Asking is recorded."""
    reason = required_reason(reason)
    with transaction() as connection:
        found = _inspect(connection, kind, key, revealed=True)
        holders = [each.holder["id"] for each in found.conflicts if each.holder]
        audit.record(
            connection, actor, "reveal", reason, aggregate_type=kind, id=key, holders=holders
        )
    return found


def sync_state(kind: AggregateType, key: UUID) -> SyncStateRow:
    with transaction() as connection:
        if state := lookup.sync_state(connection, kind, key):
            return state
    raise NotFound(f"{kind} {key} has no sync state")


def sync_states(status: SyncStatus | None, cursor: UUID | None, limit: int) -> Page[SyncStateRow]:
    with transaction() as connection:
        return page(lambda most: lookup.sync_states(connection, status, cursor, most), limit)


def awaiting(cursor: UUID | None, limit: int) -> Page[Awaiting]:
    with transaction() as connection:
        return page(lambda most: lookup.awaiting(connection, cursor, most), limit)


def _inspect(connection: Connection, kind: AggregateType, key: UUID, revealed: bool) -> Inspection:
    if key == NIL or Match(kind, key) not in lookup.by_id(connection, key):
        raise NotFound(f"PIN knows no {kind} with the id {key}")
    versions = aggregates.read(connection, kind, [key]).get(key, StatusVersions())
    history = lookup.history(connection, kind, key)
    row: Entity | None
    live: list[Role] = []
    if kind == "User":
        row = user = USERS.read(connection, [key]).get(key)
        company_id = (user and user.company_id) or NIL
        company = COMPANIES.read(connection, [company_id]).get(company_id)
        live = roles.live(connection, [key])[key]
        barriers = explaining.user_barriers(user, versions, company, live)
        verdict = (
            "This user cannot sign in or work in PIN."
            if barriers
            else "Nothing that the sync knows of keeps this user from signing in."
        )
    else:
        row = company = COMPANIES.read(connection, [key]).get(key)
        barriers = explaining.company_barriers(company, versions)
        verdict = f"This company is {'not usable' if barriers else 'usable'} in PIN."
    clashes = dlq.listed(connection, Filter(None, Code.PHONE_CONFLICT, (kind, key)), None, 50)
    return Inspection(
        aggregate_type=kind,
        id=key,
        revealed=revealed,
        verdict=verdict,
        barriers=barriers,
        remarks=explaining.remarks(row, versions, history),
        row=shown(row, revealed) if row else None,
        company_name=company.name if company else None,
        sync_state=lookup.sync_state(connection, kind, key),
        roles=[{name: getattr(role, name) for name in _ROLE_FIELDS} for role in live],
        tickets=lookup.tickets(connection, [key]),
        conflicts=conflicts.describe(connection, clashes, revealed),
        events=[_happening(each, revealed) for each in history],
    )


def _happening(row: EntryRow, revealed: bool) -> Happening:
    event = row.event
    snapshot = event.user or event.tenant
    fields = shown(snapshot, revealed) if snapshot else {}
    return Happening(
        id=row.id,
        event_id=None if event.id == NIL else event.id,
        kind=event.kind,
        version=None if event.version == NO_VERSION else event.version,
        status=event.status,
        fields={name: value for name, value in fields.items() if value},
        occurred_at=event.occurred_at,
        received_at=row.received_at,
        finished_at=row.finished_at,
        due_at=row.due_at,
        source=row.source,
        position=row.position,
        correlation_id=event.correlation_id,
        state=row.state,
        action=row.action,
        reason=row.reason,
        error=row.error,
        changes={name: list(names) for name, names in asdict(row.changes).items()}
        if row.changes
        else None,
        outcome=explaining.outcome(row),
    )
