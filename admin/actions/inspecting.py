"""Shows one aggregate: its state, its history, and why its user cannot sign in."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import Connection

from admin.actions import audit, conflicts, explanations, people
from admin.actions.audit import Actor
from admin.actions.conflicts import Conflict
from admin.actions.display import NOUNS, visible_fields
from admin.actions.incidents import disputes
from admin.actions.refusals import NotFound, required_reason
from admin.permissions import Level, needs
from db import aggregates, contradictions, entities, incidents, replicas, roles
from db.audit import AuditEntry
from db.engine import transaction
from db.entities import COMPANIES
from db.incidents import Incident
from db.reports import entries, lookup
from db.reports.entries import EntryRow, EntryState
from db.reports.lookup import SyncStateRow, Ticket
from db.setup.takeover import blocked_by_adoption
from domain.entities import Company, User
from domain.events import NIL, NO_VERSION, AggregateType, Code, UserFields
from domain.status import AggregateState

_ROLE_FIELDS = ("user_id", "role", "scope_type", "scope_id", "id")


@dataclass(frozen=True)
class Happening(EntryState):
    """Adds to an entry what its event said, and a sentence about what became of it."""

    event_id: UUID | None
    kind: str
    version: int | None
    status: str | None
    fields: dict[str, Any]
    occurred_at: datetime | None
    correlation_id: str | None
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
    incidents: list[Incident]  # Its open contradiction.
    stuck_users: int  # A company's managers who have a set-aside event.
    actions: list[AuditEntry]  # What operators did about it, newest first.
    events: list[Happening]
    events_left_out: int  # Older events, which are kept but not listed.


def inspect(kind: AggregateType, key: UUID, viewer: Actor | None = None) -> Inspection:
    """Describe a user or a company. It is masked, unless the viewer's request has just revealed it."""
    revealed = viewer and audit.has_just_revealed(viewer, aggregate_type=kind, id=str(key))
    return _inspect(kind, key, bool(revealed))


@needs(Level.CARE)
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


def sync_state(kind: AggregateType, key: UUID) -> SyncStateRow:
    with transaction() as connection:
        if state := lookup.sync_state(connection, kind, key):
            return state
    raise NotFound(f"{kind} {key} has no sync state")


def _inspect(kind: AggregateType, key: UUID, revealed: bool) -> Inspection:
    actions = audit.containing(*audit.details_naming(str(key))) if key != NIL else []
    stuck = people.users_of(key, only_stuck=True).count() if kind == "Tenant" else 0
    with transaction(one_snapshot=True) as connection:
        stored = aggregates.read(connection, kind, [key]).get(key)
        row = entities.of_type(kind).read(connection, [key]).get(key)
        history, left_out = entries.of_aggregate(connection, kind, key)
        if key == NIL or not (stored or row or history or stuck):
            raise NotFound(f"PIN knows no {NOUNS[kind].lower()} with the id {key}")
        state, live_roles = stored or AggregateState(), roles.live(connection, [key])[key]
        clashes = conflicts.listed(key, revealed).read(connection, None, 50).items
        disputed = incidents.about(connection, "CONTRADICTION", [contradictions.subject(kind, key)])
        words = disputes(connection, disputed).items()
        remarks = [f"Incident {id} is open. {each.last_word}" for id, each in words]
        remarks += explanations.remarks(row, state, history)
        is_assumed = bool(blocked_by_adoption(connection, kind, [key]))
        company = row if isinstance(row, Company) else None
        if kind == "User":
            user = row if isinstance(row, User) else None
            company, obstacles = _company_and_obstacles(connection, key, user, history)
            barriers = explanations.user_barriers(
                user, state, company, live_roles, history, is_assumed
            )
            verdict = "Nothing that the sync knows of keeps this user from signing in."
            verdict = "This user cannot sign in or work in PIN." if barriers else verdict
            remarks += obstacles + _about_number(key, clashes, actions)
        else:
            barriers = explanations.company_barriers(company, state, is_assumed)
            verdict = f"This company is {'not usable' if barriers else 'usable'} in PIN."
            if stuck:
                remarks.append(f"Its managers who have an event that cannot apply: {stuck:,}.")
        return Inspection(
            aggregate_type=kind,
            id=key,
            revealed=revealed,
            verdict=f"PIN and Talent disagree. {verdict}" if disputed else verdict,
            barriers=barriers,
            remarks=remarks,
            row=visible_fields(row, revealed) if row else None,
            company_name=company.name if company else None,
            sync_state=lookup.sync_state(connection, kind, key),
            roles=[{name: getattr(role, name) for name in _ROLE_FIELDS} for role in live_roles],
            tickets=lookup.tickets(connection, key),
            conflicts=clashes,
            incidents=disputed,
            stuck_users=stuck,
            actions=actions,
            events=[_happening(each, revealed) for each in history],
            events_left_out=left_out,
        )


def _company_and_obstacles(
    connection: Connection, key: UUID, user: User | None, history: list[EntryRow]
) -> tuple[Company | None, list[str]]:
    """Return the user's company, and all that stands in the way of its newest open snapshot.

    The rules stop at the first obstacle, so a dead letter's own error does not show the others.
    """
    snapshots = [each for each in history if each.event.user and not each.finished_at]
    entry = snapshots[-1] if snapshots else None
    wanted = (entry and entry.event.user) or UserFields()
    own_id, wanted_id = (user and user.company_id) or NIL, wanted.company_id or NIL
    companies, found = COMPANIES.read(connection, [own_id, wanted_id]), []
    related = replicas.related_rows(connection, [wanted_id], [wanted.phone_number or ""], ())
    if wanted.company_id and not related.companies:
        state = aggregates.read(connection, "Tenant", [wanted_id]).get(wanted_id, AggregateState())
        its_history, _ = entries.of_aggregate(connection, "Tenant", wanted_id)
        found.append(
            explanations.missing_company(wanted_id, companies.get(wanted_id), state, its_history)
        )
    for holder in related.holders.values():
        if entry and holder.id != key and entry.code != Code.PHONE_CONFLICT:
            whose = "Talent's" if holder.from_talent else "PIN's own"
            found.append(
                f"Its new number is held by {whose} user {holder.id}, which is a conflict too."
            )
    return companies.get(own_id) or companies.get(wanted_id), found


def _about_number(key: UUID, clashes: list[Conflict], actions: list[AuditEntry]) -> list[str]:
    """Say who else wants the user's number, and whether care has taken it."""
    return [
        f"This user {'was' if each.former_holder_id else 'is'} named as the holder in a phone conflict "
        f"with {each.claimant['id']}."
        for each in clashes
        if each.claimant["id"] != key
    ] + [
        f"Care took this user's phone number for {each.details['user_id']} on "
        f"{each.at:%Y-%m-%d at %H:%M} UTC: see entry {each.id} of the audit trail."
        for each in actions
        if each.details.get("holder_user_id") == str(key)
    ]


def _happening(row: EntryRow, revealed: bool) -> Happening:
    event = row.event
    snapshot = event.user or event.tenant
    fields = visible_fields(snapshot, revealed) if snapshot else {}
    return Happening(
        **{name: value for name, value in vars(row).items() if name != "event"},
        event_id=None if event.id == NIL else event.id,
        kind=event.kind,
        version=None if event.version == NO_VERSION else event.version,
        status=event.status,
        fields={name: value for name, value in fields.items() if value},
        occurred_at=event.occurred_at,
        correlation_id=event.correlation_id,
        outcome=explanations.outcome(row),
    )
