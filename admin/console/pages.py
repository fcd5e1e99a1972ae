"""The console's pages and forms. Each is a call of an action, and a template."""

from typing import Annotated
from uuid import UUID

from fastapi import APIRouter, Form, Query, Request, Response

from admin.actions import audit, conflicts, dead_letters, inspecting, resolving, status
from admin.actions.causes import CAUSES
from admin.actions.refusals import Invalid, checked_code
from admin.actions.resolving import Action, Selection
from admin.actions.words import counted, duration
from admin.api.guard import Actor
from admin.api.inputs import Cursor, IdCursor
from admin.console.charts import chart
from admin.console.rendering import redirect, render
from admin.console.session import COOKIE, OperatorPage
from db.reports.dlq import DeadLetter
from domain.events import AggregateType

ROWS = 50

Text = Annotated[str, Form()]

router = APIRouter(route_class=OperatorPage, include_in_schema=False)


@router.get("/")
def overview(request: Request) -> Response:
    hour = status.last_hour()
    return render(
        request,
        "overview",
        status=status.status(),
        lag=chart([(each.at, each.lag_seconds) for each in hour], duration, 10),
        throughput=chart(
            [(each.at, each.events) for each in hour], lambda n: counted(int(n), "event"), 10
        ),
    )


@router.get("/dead-letters")
def dead_letter_list(request: Request, code: str | None = None, cursor: Cursor = None) -> Response:
    page = dead_letters.listed(code, cursor, ROWS)
    return render(
        request, "letters", groups=dead_letters.by_cause(), code=checked_code(code), page=page
    )


@router.get("/dead-letters/{id}")
def dead_letter(request: Request, id: int) -> Response:
    return _letter_page(request, dead_letters.one(id))


@router.post("/dead-letters/{id}")
def reveal_dead_letter(request: Request, id: int, actor: Actor, reason: Text = "") -> Response:
    return _letter_page(
        request, dead_letters.one(id), original=dead_letters.reveal(id, actor, reason)
    )


def _letter_page(
    request: Request, letter: DeadLetter, http_status: int = 200, **more: object
) -> Response:
    values = {"original": None, "draft": None} | more
    return render(
        request, "letter", http_status, letter=letter, cause=CAUSES[letter.code], **values
    )


@router.get("/resolve/{action}")
def confirm(
    request: Request,
    action: Action,
    actor: Actor,
    code: str | None = None,
    everything: Annotated[bool, Query(alias="all")] = False,
) -> Response:
    """A dry run, with the form that makes it real."""
    act = resolving.replay if action == "replay" else resolving.discard
    plan = act(Selection(code=code, all=everything), actor, None, dry_run=True)
    return render(request, "confirm", plan=plan, code=code, causes=CAUSES)


@router.post("/resolve/{action}")
def resolve(
    request: Request,
    action: Action,
    actor: Actor,
    id: Annotated[int | None, Form()] = None,
    code: Annotated[str | None, Form()] = None,
    everything: Annotated[bool, Form(alias="all")] = False,
    reason: Text = "",
    body: Text = "",
) -> Response:
    chosen = Selection([] if id is None else [id], code, all=everything)
    if action == "discard":
        return redirect("/dead-letters", resolving.discard(chosen, actor, reason).summary)
    try:
        done = resolving.replay(chosen, actor, reason, body=body.encode() or None)
    except Invalid as error:
        if id is None or not body:
            raise
        return _letter_page(request, dead_letters.one(id), 422, draft=body, error=error)
    return redirect("/dead-letters", done.summary)


@router.get("/conflicts")
def open_conflicts(request: Request, cursor: Cursor = None) -> Response:
    return render(request, "conflicts", page=conflicts.listed(cursor, ROWS))


@router.post("/conflicts/{id}")
def take_number(id: int, actor: Actor, reason: Text = "") -> Response:
    taken = conflicts.take_number(id, actor, reason)
    return redirect(f"/aggregates/User/{taken.user_id}", "Took the number, and replayed.")


@router.get("/awaiting")
def awaiting(request: Request, cursor: IdCursor = None) -> Response:
    return render(request, "awaiting", page=inspecting.awaiting(cursor, ROWS))


@router.post("/search")
def search(request: Request, query: Text = "") -> Response:
    """A POST, so that no phone or email ends up in the browser's history."""
    found = inspecting.find(query)
    if len(found) == 1:
        return redirect(f"/aggregates/{found[0].aggregate_type}/{found[0].id}")
    matches = [inspecting.inspect(each.aggregate_type, each.id) for each in found]
    return render(request, "matches", matches=matches)


@router.get("/aggregates/{kind}/{id}")
def aggregate(request: Request, kind: AggregateType, id: UUID) -> Response:
    return render(request, "aggregate", it=inspecting.inspect(kind, id))


@router.post("/aggregates/{kind}/{id}")
def reveal_aggregate(
    request: Request, kind: AggregateType, id: UUID, actor: Actor, reason: Text = ""
) -> Response:
    return render(request, "aggregate", it=inspecting.reveal(kind, id, actor, reason))


@router.get("/audit")
def audit_trail(request: Request, cursor: Cursor = None) -> Response:
    return render(request, "audit", page=audit.trail(cursor, ROWS))


@router.post("/sign-out")
def sign_out() -> Response:
    response = redirect("/sign-in", "You are signed out.")
    response.delete_cookie(COOKIE)
    return response
