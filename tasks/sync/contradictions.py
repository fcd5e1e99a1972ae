"""Opens and closes the incidents of aggregates whose skipped events are kept. Hold their lock."""

from collections.abc import Collection, Sequence
from uuid import UUID

from sqlalchemy import Connection

from db import audit, history, incidents
from db.incidents import Evidence
from domain.entities import SYSTEM
from domain.events import AggregateType
from domain.inbox import Outcome

_ADVICE = (
    "Ask Talent what is true. If it is this event, run `talent-sync incidents accept`. "
    "If not, close this."
)


def record(connection: Connection, kind: AggregateType, outcomes: Sequence[Outcome]) -> None:
    """Call it before the outcomes are saved."""
    if settled := {each.entry.event.aggregate_id for each in outcomes if each.ends_contradiction}:
        ids = [
            each.id
            for each in incidents.about(connection, "CONTRADICTION", _subjects(kind, settled))
        ]
        incidents.close(connection, ids)
        history.stop_keeping(connection, kind, settled)
        audit.add(connection, SYSTEM, "close", "a newer snapshot applied", {"incidents": ids})
    opening = [each for each in outcomes if each.contradicts and each.is_kept]
    incidents.open_(connection, [_evidence(each) for each in opening])


def _subjects(kind: AggregateType, ids: Collection[UUID]) -> list[str]:
    return [f"{kind} {key}" for key in ids]


def _evidence(outcome: Outcome) -> Evidence:
    event = outcome.entry.event
    kind, key = event.aggregate
    why = (
        "its EventId was used before"
        if outcome.reason == "duplicate"
        else "PIN has had that Version or a higher one"
    )
    detail = (
        f"{kind}{event.kind}Event with Version {event.version} was skipped, since {why}. But it is new, "
        f"and differs in {' and '.join(outcome.contradicts)} from what Talent said last. {_ADVICE}"
    )
    return Evidence("CONTRADICTION", detail, _subjects(kind, [key])[0], kind, key)
