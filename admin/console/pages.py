"""Serves the pages that change nothing: the overview, search, a user, the journal and the audit trail."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any
from uuid import UUID

from fastapi import Request, Response

from admin.actions import audit, inspecting, journal, people, results, status
from admin.actions.refusals import Invalid, NotFound
from admin.api.guard import Actor
from admin.api.inputs import Filter
from admin.console import browser
from admin.console.rendering import (
    Cursors,
    IdCursors,
    LineCursors,
    download,
    paged,
    redirect,
    render,
)
from admin.console.session import Text, operator_router, revealed_to
from admin.permissions import Level, needs
from db.listing import Listing
from db.reports import journal as journal_report
from db.reports import lookup
from db.reports.journal import Change
from db.samples import Minute
from domain.events import AggregateType

router = operator_router()


@router.view("/")
def overview(request: Request) -> Response:
    hour, now = status.last_hour(), status.status()
    lag = max(now.oldest_pending_seconds, now.oldest_unsent_seconds)
    if lag >= 1:  # Workers take the samples, so stopped workers leave none. Show the lag now.
        hour[-1] = Minute(hour[-1].at, hour[-1].events, max(lag, hour[-1].lag_seconds or 0))
    return render(request, "overview", status=now, lag=lag, hour=hour)


@router.post("/search")
@needs(Level.READ)
def search(request: Request, query: Text = "") -> Response:
    """Redirect to the only match if it is exact, or else to the list of matches."""
    found, encrypted = people.find(query).items, browser.encrypt(request, query)
    is_sure = len(found) == 1 and found[0].exact
    page = f"/aggregates/{found[0].aggregate_type}/{found[0].id}" if is_sure else "/search"
    return redirect(f"{page}?q={encrypted}")


@router.view("/search")
def matches(request: Request, q: str = "") -> Response:
    query = browser.decrypt(request, q)
    return render(request, "matches", matches=people.find(query) if query else None)


@router.view("/aggregates/{id}")
def aggregate_of_either_type(id: UUID) -> Response:
    for each in people.find(str(id)).items:
        return redirect(f"/aggregates/{each.aggregate_type}/{each.id}")
    raise NotFound(f"PIN knows no user or company with the id {id}")


@router.view("/aggregates/{kind}/{id}")
def aggregate(
    request: Request,
    kind: AggregateType,
    id: UUID,
    actor: Actor,
    cursor: IdCursors,
    shown: UUID | None = None,
    stuck: bool = False,
) -> Response:
    """Show a user or a company. It is unmasked only if `shown` names this operator's reveal request."""
    viewer = revealed_to(request, actor, shown, inspecting.reveal)
    it = inspecting.inspect(kind, id, viewer)
    users = paged(request, people.users_of(id, stuck), cursor) if kind == "Tenant" else None
    return render(request, "aggregate", it=it, users=users, stuck=stuck)


@router.post("/aggregates/{kind}/{id}")
@needs(inspecting.reveal)
def reveal(kind: AggregateType, id: UUID, actor: Actor, reason: Text = "") -> Response:
    inspecting.reveal(kind, id, actor, reason)
    return redirect(f"/aggregates/{kind}/{id}?shown={actor.request_id}")


@router.view("/awaiting")
def awaiting(request: Request, cursor: IdCursors) -> Response:
    return render(request, "awaiting", page=paged(request, lookup.awaiting(), cursor))


@router.view("/changes")
@router.view("/changes.csv")
def changes(
    request: Request,
    cursor: LineCursors,
    since: Filter = None,
    until: Filter = None,
    effect: Filter = None,
    about: Filter = None,
) -> Response:
    chosen = {"since": since, "until": until, "effect": effect, "about": about}
    if request.url.path.endswith(".csv"):
        return download("changes.csv", Change, journal.changes(since, until, effect, about))
    listed = partial(journal.changes, since, until, effect, about, newest_first=True)
    return _filtered(request, "changes", listed, cursor, chosen=chosen, effects=journal.EFFECTS)


@router.view("/audit")
def audit_trail(
    request: Request, cursor: Cursors, who: str = "", action: str = "", about: str = ""
) -> Response:
    chosen = {"who": who, "action": action, "about": about}
    listed = partial(audit.trail, who, action, about)
    return _filtered(request, "audit", listed, cursor, chosen=chosen, actions=audit.ACTIONS)


def _filtered(
    request: Request,
    template: str,
    listed: Callable[[], Listing[Any]],
    cursor: Sequence[object],
    **values: object,
) -> Response:
    """Show a list under its filters, or the filters with what is wrong in them."""
    try:
        return render(
            request, template, page=paged(request, listed(), cursor), error=None, **values
        )
    except Invalid as error:
        return render(request, template, 422, page=None, error=str(error), **values)


@router.view("/audit/{id}")
def audit_entry(request: Request, id: int) -> Response:
    """Show an audit entry, with what has changed for its people since."""
    it = results.request(id)
    ids = audit.people_in(it.entry)
    later = journal_report.changes(it.entry.at, None, None, ids, newest_first=False)
    after = later.page(None, 200) if ids else None
    return render(request, "request", it=it, ids=ids, after=after, fates=results.FATES)
