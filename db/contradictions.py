"""Opens and closes the incidents that `safeguards.contradictions` calls for. Hold the aggregates' lock."""

from collections.abc import Sequence
from uuid import UUID

from sqlalchemy import Connection

from db import audit, history, incidents
from db.incidents import Evidence
from domain.entities import SYSTEM
from domain.entries import Outcome
from domain.events import AggregateType


def subject(kind: AggregateType, key: UUID) -> str:
    return f"{kind} {key}"


def save(connection: Connection, kind: AggregateType, outcomes: Sequence[Outcome]) -> None:
    """Call this before the outcomes reach the history, since it stops keeping the earlier events."""
    if settled := {each.entry.event.aggregate_id for each in outcomes if each.ends_contradiction}:
        subjects = [subject(kind, key) for key in settled]
        ids = [each.id for each in incidents.about(connection, "CONTRADICTION", subjects)]
        incidents.close(connection, ids)
        history.stop_keeping(connection, kind, settled)
        audit.add(connection, SYSTEM, "close", "a newer snapshot applied", {"incidents": ids})
    opening = [each for each in outcomes if each.contradicts and each.is_kept]
    incidents.open_(connection, [_evidence(each) for each in opening])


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
        f"and differs in {' and '.join(outcome.contradicts)} from what Talent said last. Ask Talent what "
        "is true. If it is this event, run `talent-sync incidents accept`. If not, close this."
    )
    return Evidence("CONTRADICTION", detail, subject(kind, key), kind, key)
