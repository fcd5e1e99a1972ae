"""Shows one aggregate: its state, its history, and why its user cannot sign in."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from msgspec.structs import asdict
from sqlalchemy import Connection

from admin.actions import audit, conflicts, explanations
from admin.actions.audit import Actor
from admin.actions.conflicts import Conflict
from admin.actions.display import NOUNS, visible_fields
from admin.actions.paging import Page, page
from admin.actions.refusals import NotFound, required_reason
from db import aggregates, contradictions, entities, incidents, roles
from db.engine import transaction
from db.entities import COMPANIES
from db.reports import entries, lookup
from db.reports.entries import EntryRow
from db.reports.lookup import Awaiting, SyncStateRow, Ticket
from domain.entities import Company, Role, User
from domain.events import NIL, NO_VERSION, AggregateType
from domain.status import AggregateState
from domain.sync_state import SyncStatus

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
    changes: dict[str, list[str]] | None  # Names, never values. Release 0.1.0 recorded none.
    outcome: str


@dataclass(frozen=True)
class Inspection:
    """Describes one user or company. `barriers` say what keeps it from use, and `remarks` add context."""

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
    events_left_out: int  # Older events, which are kept but not listed.


def inspect(kind: AggregateType, key: UUID) -> Inspection:
    return _inspect(kind, key, revealed=False)


def reveal(kind: AggregateType, key: UUID, actor: Actor, reason: str | None) -> Inspection:
    """Inspect without masking names, phones and emails, even a conflicting account's, and audit that."""
    reason = required_reason(reason)
    found = _inspect(kind, key, revealed=True)
    sides = (side for each in found.conflicts for side in (each.claimant, each.holder))
    others = sorted({side["id"] for side in sides if side} - {key})
    details = {"aggregate_type": kind, "id": key, "holders": others}
    with transaction() as connection:
        audit.record(connection, actor, "reveal", reason, **details)
    return found


def as_revealed(kind: AggregateType, key: UUID, actor: Actor) -> Inspection:
    """Inspect unmasked if the actor's request has just revealed this aggregate, and otherwise masked."""
    return _inspect(kind, key, audit.has_just_revealed(actor, aggregate_type=kind, id=str(key)))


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


def _inspect(kind: AggregateType, key: UUID, revealed: bool) -> Inspection:
    is_user = kind == "User"
    takings = audit.containing({"holder_user_id": key}, action="take-number") if is_user else []
    with transaction(one_snapshot=True) as connection:
        stored = aggregates.read(connection, kind, [key]).get(key)
        row = entities.of_type(kind).read(connection, [key]).get(key)
        history, left_out = entries.of_aggregate(connection, kind, key)
        if key == NIL or not (stored or row or history):
            raise NotFound(f"PIN knows no {NOUNS[kind].lower()} with the id {key}")
        state = stored or AggregateState()
        live_roles: list[Role] = []
        clashes: list[Conflict] = []
        if is_user:
            user = row if isinstance(row, User) else None
            company = _company_of(connection, user, history)
            live_roles = roles.live(connection, [key])[key]
            clashes = conflicts.involving(connection, key, revealed)
            barriers = explanations.user_barriers(user, state, company, live_roles, history)
            verdict = (
                "This user cannot sign in or work in PIN."
                if barriers
                else "Nothing that the sync knows of keeps this user from signing in."
            )
        else:
            company = row if isinstance(row, Company) else None
            barriers = explanations.company_barriers(company, state)
            verdict = f"This company is {'not usable' if barriers else 'usable'} in PIN."
        remarks = explanations.remarks(row, state, history)
        remarks += [
            f"This user is named as the holder in a phone conflict with {each.claimant['id']}."
            for each in clashes
            if each.claimant["id"] != key
        ]
        remarks += [
            f"Care took this user's phone number for {each.details['user_id']} on "
            f"{each.at:%Y-%m-%d at %H:%M} UTC: see entry {each.id} of the audit trail."
            for each in takings
        ]
        subject = contradictions.subject(kind, key)
        contradicted = incidents.about(connection, "CONTRADICTION", [subject])
        remarks += [f"Incident {each.id} is open: {each.detail}" for each in contradicted]
        return Inspection(
            aggregate_type=kind,
            id=key,
            revealed=revealed,
            verdict=verdict,
            barriers=barriers,
            remarks=remarks,
            row=visible_fields(row, revealed) if row else None,
            company_name=company.name if company else None,
            sync_state=lookup.sync_state(connection, kind, key),
            roles=[{name: getattr(role, name) for name in _ROLE_FIELDS} for role in live_roles],
            tickets=lookup.tickets(connection, key),
            conflicts=clashes,
            events=[_happening(each, revealed) for each in history],
            events_left_out=left_out,
        )


def _company_of(
    connection: Connection, user: User | None, history: list[EntryRow]
) -> Company | None:
    """Return the user's company, or else the one that the newest open snapshot names."""
    snapshots = [each.event.user for each in history if not each.finished_at]
    wanted = [each.company_id for each in snapshots if each]
    key = (user and user.company_id) or (wanted[-1] if wanted else None) or NIL
    return COMPANIES.read(connection, [key]).get(key)


def _happening(row: EntryRow, revealed: bool) -> Happening:
    event = row.event
    snapshot = event.user or event.tenant
    fields = visible_fields(snapshot, revealed) if snapshot else {}
    changes = asdict(row.changes) if row.changes else {}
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
        changes={name: list(names) for name, names in changes.items()} or None,
        outcome=explanations.outcome(row),
    )
