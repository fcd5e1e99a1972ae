"""Serves the pages for dead letters, waiting events, held changes, phone conflicts and incidents."""

from uuid import UUID

from fastapi import Request, Response

from admin.actions import conflicts, dead_letters, incidents, status
from admin.actions.refusals import checked_code
from admin.api.guard import Actor
from admin.api.inputs import Filter
from admin.console.rendering import Cursors, IdCursors, paged, redirect, render
from admin.console.session import Text, operator_router, revealed_to
from admin.permissions import needs
from db.reports import dlq
from domain.events import Code

router = operator_router()


@router.view("/dead-letters")
def dead_letter_list(
    request: Request, cursor: Cursors, code: Filter = None, possible_blocks: bool = False
) -> Response:
    return render(
        request,
        "dead_letters",
        groups=dead_letters.by_cause(),
        code=checked_code(code),
        possible_blocks=possible_blocks,
        page=paged(request, dead_letters.listed(code, possible_blocks), cursor),
        status=status.status(),
    )


@router.view("/waiting")
def waiting(request: Request, cursor: Cursors) -> Response:
    return render(request, "waiting", page=paged(request, dlq.waiting(), cursor))


@router.view("/held")
def held(request: Request, cursor: Cursors) -> Response:
    return render(
        request,
        "held",
        page=paged(request, dead_letters.listed(Code.HELD), cursor),
        incidents=incidents.listed("MASS_CHANGE", most_people=0).page().items,
    )


@router.view("/dead-letters/{id}")
def dead_letter(request: Request, id: int, actor: Actor, shown: UUID | None = None) -> Response:
    viewer = revealed_to(request, actor, shown, dead_letters.reveal)
    original = dead_letters.as_revealed(id, viewer) if viewer else None
    return render(request, "dead_letter", letter=dead_letters.story(id), original=original)


@router.post("/dead-letters/{id}")
@needs(dead_letters.reveal)
def reveal(id: int, actor: Actor, reason: Text = "") -> Response:
    dead_letters.reveal(id, actor, reason)
    return redirect(f"/dead-letters/{id}?shown={actor.request_id}")


@router.view("/conflicts")
def open_conflicts(request: Request, cursor: Cursors) -> Response:
    return render(request, "conflicts", page=paged(request, conflicts.listed(), cursor))


@router.view("/incidents")
def incident_list(request: Request, cursor: Cursors, closed: bool = False) -> Response:
    page = paged(request, incidents.listed(closed=closed, most_people=0), cursor)
    return render(request, "incidents", page=page, closed=closed)


@router.view("/incidents/{id}")
def incident(request: Request, id: int, cursor: IdCursors, effect: Filter = None) -> Response:
    it, actions = incidents.story(id)
    lists = it.began_at and {
        "everyone": paged(request, incidents.in_mass_change(effect), cursor),
        "lacking": paged(request, incidents.in_mass_change("roles_revoked"), []),
        "held": dead_letters.listed(Code.HELD).count(),
    }
    return render(request, "incident", it=it, actions=actions, mass=lists, effect=effect)
