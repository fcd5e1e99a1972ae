"""Defines the admin routes. Each calls one action, and its docstring appears in the OpenAPI document."""

import json
from uuid import UUID

from admin.actions import (
    audit,
    conflicts,
    dead_letters,
    incidents,
    inspecting,
    journal,
    people,
    planning,
    results,
    status,
)
from admin.actions.erasing import Erase, Erasure
from admin.actions.planning import Action, Answer
from admin.actions.refusals import checked_time
from admin.actions.resolving import Discard, Replay, Resolution
from admin.actions.role_recovery import Restoration, RestoreRoles
from admin.actions.settling import Accept, Close, Settlement
from admin.actions.take_number import Taken, TakeNumber
from admin.api import inputs
from admin.api.guard import Actor, api_router
from admin.api.inputs import ById, ByLine, ByNumber, Filter, StatusFilter
from admin.permissions import Level, needs
from db.audit import AuditEntry
from db.listing import Page
from db.reports import dlq, lookup
from db.reports.dlq import Stuck
from db.reports.journal import Change
from db.reports.lookup import Awaiting, SyncStateRow
from domain.events import AggregateType

router = api_router("Admin")


def _perform(action: Action[Answer], given: inputs.Act, actor: Actor) -> Answer:
    if given.dry_run:
        return planning.plan(action)
    return planning.run(action, actor, given.reason, given.confirmation)


@router.view("/status")
def get_status() -> status.Status:
    """Say whether the sync is healthy, how far behind it is, and what needs a person."""
    return status.status()


@router.view("/sync-states")
def list_sync_states(place: ById, status: StatusFilter = None) -> Page[SyncStateRow]:
    return lookup.sync_states(status).page(*place)


@router.view("/sync-states/{aggregate_type}/{id}")
def get_sync_state(aggregate_type: AggregateType, id: UUID) -> SyncStateRow:
    return inspecting.sync_state(aggregate_type, id)


@router.post("/sync-states/{aggregate_type}/{id}/resolve")
@needs(Replay, Discard)
def resolve_sync_state(
    aggregate_type: AggregateType, id: UUID, given: inputs.Resolve, actor: Actor
) -> Resolution:
    """Replay or discard all of one aggregate's dead letters."""
    inspecting.sync_state(aggregate_type, id)
    kind = Replay if given.action == "replay" else Discard
    return _perform(kind(aggregate=(aggregate_type, id)), given, actor)


@router.view("/dead-letters")
def list_dead_letters(
    place: ByNumber, code: Filter = None, possible_blocks: bool = False
) -> Page[Stuck]:
    """List the open dead letters, oldest first. The code's prefix may be left out."""
    return dead_letters.listed(code, possible_blocks).page(*place)


@router.view("/dead-letters/causes")
def list_causes() -> Page[dead_letters.CauseGroup]:
    """Count the open dead letters by code, and say what to do about each."""
    return Page(dead_letters.by_cause(), None)


@router.post("/dead-letters/replay")
@needs(Replay)
def replay_dead_letters(given: inputs.Replay, actor: Actor) -> Resolution:
    """Hand dead letters back to the workers. `GET /audit/{audit_id}` tells what became of them."""
    body = None
    if given.body is not None:  # Keep a lone surrogate escaped, so the reader can name its field.
        body = json.dumps(given.body, ensure_ascii=False).encode(errors="backslashreplace")
    return _perform(Replay(given.ids, given.code, all=given.all, body=body), given, actor)


@router.post("/dead-letters/discard")
@needs(Discard)
def discard_dead_letters(given: inputs.Discard, actor: Actor) -> Resolution:
    """Close dead letters unapplied, which rejects a HELD one. It cannot be undone."""
    return _perform(Discard(given.ids, given.code, all=given.all), given, actor)


@router.view("/dead-letters/{id}")
def get_dead_letter(id: int) -> dead_letters.DeadLetterStory:
    """Show one dead letter, open or closed, with who acted on it, when and why."""
    return dead_letters.story(id)


@router.view("/waiting")
def list_waiting(place: ByNumber) -> Page[Stuck]:
    """List the events that are being retried."""
    return dlq.waiting().page(*place)


@router.post("/dead-letters/{id}/reveal")
@needs(dead_letters.reveal)
def reveal_dead_letter(id: int, given: inputs.Reasoned, actor: Actor) -> dead_letters.Original:
    """Return the record as it came. It is personal data, so asking is recorded."""
    return dead_letters.reveal(id, actor, given.reason)


@router.view("/incidents")
def list_incidents(
    place: ByNumber, kind: Filter = None, closed: bool = False
) -> Page[incidents.IncidentStory]:
    """List the open incidents, oldest first, or the closed ones, newest first."""
    return incidents.listed(kind, closed).page(*place)


@router.view("/incidents/mass-change/people")
def list_mass_change(place: ById, effect: Filter = None) -> Page[people.Person]:
    """List everyone in the open mass change. `roles_revoked` finds those who still lack their roles."""
    return incidents.in_mass_change(effect).page(*place)


@router.post("/incidents/close")
@needs(Close)
def close_incidents(given: inputs.Incidents, actor: Actor) -> Settlement:
    """Close incidents that have been dealt with. It changes no entity."""
    return _perform(Close(given.ids, given.kind), given, actor)


@router.post("/incidents/accept")
@needs(Accept)
def accept_incidents(given: inputs.Incidents, actor: Actor) -> Settlement:
    """Accept Talent's last word on a CONTRADICTION. It returns at once, and a worker applies the word."""
    return _perform(Accept(given.ids, given.kind), given, actor)


@router.post("/roles/restore")
@needs(RestoreRoles)
def restore_roles(given: inputs.RestoreRoles, actor: Actor) -> Restoration:
    """Give each user the roles that it had before the sync first revoked one after `since`."""
    since = checked_time(given.since, "since")
    return _perform(RestoreRoles(since, given.user_ids), given, actor)


@router.post("/users/erase")
@needs(Erase)
def erase_users(given: inputs.Erase, actor: Actor) -> Erasure:
    """Remove the personal data of Archived users, and say what was removed. It cannot be undone."""
    return _perform(Erase(given.user_ids), given, actor)


@router.view("/conflicts")
def list_conflicts(place: ByNumber) -> Page[conflicts.Conflict]:
    """List the phone conflicts with both accounts, masked. A `waiting` one is no dead letter yet."""
    return conflicts.listed().page(*place)


@router.post("/conflicts/{id}/take-number")
@needs(TakeNumber)
def take_number(id: int, given: inputs.TakeNumber, actor: Actor) -> Taken:
    """Take the number from PIN's own user, sign that user out, and replay. Nothing merges."""
    return _perform(TakeNumber(id, given.holder_user_id), given, actor)


@router.post("/aggregates/search")
@needs(Level.READ)
def search_aggregates(given: inputs.Search) -> people.Matches:
    """Find users and companies. It is a POST, so that no phone or email reaches a proxy's log."""
    return people.find(given.query)


@router.view("/aggregates/awaiting-snapshot")
def list_awaiting(place: ById) -> Page[Awaiting]:
    return lookup.awaiting().page(*place)


@router.view("/aggregates/{aggregate_type}/{id}")
def inspect_aggregate(aggregate_type: AggregateType, id: UUID) -> inspecting.Inspection:
    """Show a user or a company, masked: what is in its way, its row, its sync state and its events."""
    return inspecting.inspect(aggregate_type, id)


@router.view("/aggregates/Tenant/{id}/users")
def list_users(id: UUID, place: ById, stuck: bool = False) -> Page[people.Match]:
    """List a company's users, and those who wait to join. `stuck` keeps those with a set-aside event."""
    return people.users_of(id, stuck).page(*place)


@router.post("/aggregates/{aggregate_type}/{id}/reveal")
@needs(inspecting.reveal)
def reveal_aggregate(
    aggregate_type: AggregateType, id: UUID, given: inputs.Reasoned, actor: Actor
) -> inspecting.Inspection:
    """Show a user or a company with names, phones and emails. Asking is recorded."""
    return inspecting.reveal(aggregate_type, id, actor, given.reason)


@router.view("/changes")
def list_changes(
    place: ByLine,
    since: Filter = None,
    until: Filter = None,
    effect: Filter = None,
    about: Filter = None,
) -> Page[Change]:
    """List the journal, oldest first. The times are ISO 8601, and `about` is a user's or a company's id."""
    return journal.changes(since, until, effect, about).page(*place)


@router.view("/audit")
def list_audit(
    place: ByNumber, actor: str | None = None, action: str | None = None, about: str | None = None
) -> Page[AuditEntry]:
    """List who did what, when and why, newest first. `about` is a letter's, incident's or user's id."""
    return audit.trail(actor, action, about).page(*place)


@router.view("/audit/{id}")
def get_audit_entry(id: int) -> results.AuditedRequest:
    """Show one audit entry. For a replay, count the events that applied, failed again or still wait."""
    return results.request(id)
