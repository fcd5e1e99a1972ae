"""Lists and shows dead letters, and the events that wait for a retry."""

import base64
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from admin.actions import audit, explanations
from admin.actions.audit import Actor
from admin.actions.explanations import CAUSES
from admin.actions.refusals import NotFound, checked_code, is_possible_id, required_reason
from admin.permissions import Level, needs
from bridge import intake
from db import entries, set_aside
from db.audit import AuditEntry
from db.engine import transaction
from db.listing import Listing
from db.reports import dlq
from db.reports.dlq import Stuck
from db.reports.entries import EntryState, by_id
from domain.events import NIL, Code
from runtime.errors import Outage


@dataclass(frozen=True)
class CauseGroup:
    code: Code
    count: int
    oldest: datetime
    newest: datetime
    title: str
    advice: str


@dataclass(frozen=True)
class Original:
    """A dead letter's record as it came. `value` is for reading, and `value_base64` is exact."""

    position: str
    key: str | None
    headers: list[tuple[str, str | None]]
    value: str | None
    value_base64: str | None


@dataclass(frozen=True)
class DeadLetterStory(EntryState):
    """Adds to an entry what became of it, and what operators did about it, newest first."""

    closed_at: datetime | None  # The same as `finished_at`.
    outcome: str
    actions: list[AuditEntry]


def story(letter_id: int) -> DeadLetterStory:
    """Describe an event that is set aside, or that once was."""
    with transaction() as connection:
        if not (row := is_possible_id(letter_id) and by_id(connection, letter_id)):
            raise NotFound(f"no dead letter has the id {letter_id}")
    named: list[dict[str, object]] = [{"dead_letters": [letter_id]}, {"successors": [letter_id]}]
    actions = audit.containing(*named)
    if row.state == "discarded" and all(each.action != "discard" for each in actions):
        actions = audit.containing(*named, {"users": [row.external_id]})  # An erasure closed it.
    outcome = explanations.outcome(row)
    return DeadLetterStory(**vars(row), closed_at=row.finished_at, outcome=outcome, actions=actions)


def listed(code: str | None, possible_blocks: bool = False) -> Listing[Stuck]:
    return dlq.dead_letters(checked_code(code), possible_blocks)


def by_cause() -> list[CauseGroup]:
    """Count the open dead letters by code, with what to do about each code."""
    with transaction() as connection:
        return [
            CauseGroup(Code(code), count, oldest, newest, *CAUSES[Code(code)])
            for code, count, oldest, newest in dlq.tallies(connection)
        ]


@needs(Level.MANAGE)
def reveal(letter_id: int, actor: Actor, reason: str | None) -> Original:
    """Return the letter's record unmasked, and audit that. Unreadable bytes cannot be masked."""
    reason = required_reason(reason)
    with transaction() as connection:
        found = set_aside.dead_letters(connection, [letter_id] if is_possible_id(letter_id) else [])
        if not found:
            raise not_open(letter_id)
        owners = {found[0].event.aggregate_id} - {NIL}
        audit.record(
            connection, actor, "reveal", reason, dead_letters=[letter_id], aggregates=owners
        )
    if original := _original(letter_id):
        return original
    raise not_open(letter_id)


def as_revealed(letter_id: int, actor: Actor) -> Original | None:
    """Return the record again if the actor's request has just revealed it, and otherwise None."""
    is_audited = audit.has_just_revealed(actor, dead_letters=[letter_id])
    return _original(letter_id) if is_audited else None


def _original(letter_id: int) -> Original | None:
    with transaction() as connection:
        if not (record := entries.records(connection, [letter_id]).get(letter_id)):
            return None
    with suppress(Outage):
        record = intake.decoded(record)
    return Original(
        record.position,
        _as_text(record.key),
        [(name, _as_text(value)) for name, value in record.headers],
        _as_text(record.decoded or record.value),
        None if record.value is None else base64.b64encode(record.value).decode(),
    )


def not_open(letter_id: int) -> NotFound:
    return NotFound(f"no open dead letter has the id {letter_id}")


def _as_text(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="backslashreplace")
