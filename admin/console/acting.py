"""Carries a form's request out once, however often the form is sent, and shows what it did."""

from collections.abc import Callable
from threading import Lock

from fastapi import Response

from admin.actions import audit
from admin.actions.audit import Actor
from admin.actions.refusals import NotFound, NotNow
from admin.console.rendering import redirect

_turns = [Lock() for _ in range(64)]


def once(actor: Actor, act: Callable[[], str | None], otherwise: str) -> Response:
    """`act` returns what to tell the operator. If it changes nothing, that is shown at `otherwise`."""
    notice = None
    with _turns[actor.request_id.int % len(_turns)]:
        if audit.entry_of(actor) is None:
            try:
                notice = act()
            except (NotFound, NotNow) as refusal:
                if audit.entry_of(actor) is None:
                    raise
                # A part of it is done, or else the first click went to another `api`.
                notice = (
                    f"It stopped before the end: {refusal}."
                    if isinstance(refusal, NotNow)
                    else None
                )
    entry = audit.entry_of(actor)
    return redirect(f"/audit/{entry.id}" if entry else otherwise, notice)
