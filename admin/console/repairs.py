"""Serves one page for each action: it takes the input, shows the preview, and runs what was previewed."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any
from uuid import UUID

from fastapi import Request, Response

from admin.actions import people, planning
from admin.actions.erasing import Erase
from admin.actions.planning import Action
from admin.actions.refusals import Invalid, NotFound, NotNow, checked_time, is_number
from admin.actions.resolving import Discard, Replay
from admin.actions.role_recovery import RestoreRoles
from admin.actions.settling import Accept, Close
from admin.actions.take_number import TakeNumber
from admin.api.guard import Actor
from admin.api.problems import problem
from admin.console.rendering import download, render
from admin.console.session import operator_router, run_once
from admin.permissions import Level, needs
from domain.events import NIL
from domain.wire.spelling import identifier_or_nil

router = operator_router()

Given = dict[str, str]

MOST_SHOWN = 200  # Of each list of people. The page counts them all, and the CSV names them all.
MOST_AT_ONCE = 500  # With more targets, the page opens with the first people only.
_FIELDS = ("id", "code", "all", "kind", "holder", "since", "ids")
_TICKS = {
    Erase.name: "I understand that this cannot be undone",
    TakeNumber.name: "Care has checked that the number belongs to Talent's user",
}


def _id(given: Given) -> list[int]:
    if "id" in given and not is_number(given["id"]):
        raise Invalid("id", "is not a number")
    return [int(given["id"])] if "id" in given else []


def _users(text: str) -> list[UUID]:
    ids = [identifier_or_nil(each) for each in re.findall(r"[^\s,;]+", text)]
    if NIL in ids:
        raise Invalid("ids", f"must all be users' ids, and number {ids.index(NIL) + 1} is not one")
    return ids


_ACTIONS: dict[type[Action[Any]], Callable[[Given], Action[Any]]] = {
    Replay: lambda it: Replay(
        _id(it), it.get("code"), all="all" in it, body=it["body"].encode() if "body" in it else None
    ),
    Discard: lambda it: Discard(_id(it), it.get("code"), all="all" in it),
    TakeNumber: lambda it: TakeNumber(sum(_id(it)), *_users(it.get("holder", ""))[:1]),
    Close: lambda it: Close(_id(it), it.get("kind")),
    Accept: lambda it: Accept(_id(it), it.get("kind")),
    RestoreRoles: lambda it: RestoreRoles(
        checked_time(it.get("since", ""), "since"), _users(it.get("ids", ""))
    ),
    Erase: lambda it: Erase(_users(it.get("ids", ""))),
}


def _given(values: Mapping[str, Any]) -> Given:
    return {name: text for name in _FIELDS if (text := str(values.get(name, "")).strip())}


def _serve(kind: type[Action[Any]], parse: Callable[[Given], Action[Any]]) -> None:
    """Add the page of one action. `parse` makes that action from the form's fields."""

    def preview(
        request: Request,
        given: Given,
        whole: bool,
        reason: str = "",
        refusal: Exception | None = None,
    ) -> Response:
        """Show the form with a new preview. Whatever is wrong is said above it, so nothing typed is lost."""
        plan, most_tried = None, None if whole else MOST_AT_ONCE
        try:
            plan = planning.plan(parse(given), MOST_SHOWN, most_tried) if given else None
        except (Invalid, NotFound, NotNow) as error:
            refusal = error
        found = problem(refusal) if refusal else None
        return render(
            request,
            "confirm",
            found.status if found else 200,
            action=kind.name,
            problem=found,
            given=given,
            reason=reason,
            plan=plan,
            effects=Counter(tuple(each.effects) for each in plan.people) if plan else {},
            most=MOST_SHOWN,
            tick=_TICKS.get(kind.name),
        )

    @router.get(f"/do/{kind.name}")
    @needs(kind)
    def show(request: Request) -> Response:
        query = request.query_params
        return preview(request, _given(query), whole=query.get("preview") == "all")

    @router.post(f"/do/{kind.name}")
    @needs(kind)
    def submit(request: Request, actor: Actor) -> Response:
        form = request.state.form
        given = _given(form) | ({"body": str(form["body"]).strip()} if "body" in form else {})
        reason, confirmation = str(form.get("reason", "")), str(form.get("confirmation", ""))
        if "preview" in form or not confirmation:
            return preview(request, given, form.get("preview") == "all", reason)

        def act() -> str:
            if kind.name in _TICKS and "checked" not in form:
                raise Invalid("the box", "must be ticked")
            done = planning.run(parse(given), actor, reason, confirmation, most_named=0)
            if not done.count:
                return f"{done.summary} Preview it again."
            return " ".join(done.warnings[:5])

        try:
            return run_once(actor, act, "/audit")
        except (Invalid, NotFound, NotNow) as refusal:
            return preview(request, given, whole=True, reason=reason, refusal=refusal)


for each in _ACTIONS.items():
    _serve(*each)


@router.get("/previews/{id}.csv")
@needs(Level.MANAGE)
def previewed_people(id: UUID) -> Response:
    return download("preview.csv", people.Person, planning.previewed(str(id)))
