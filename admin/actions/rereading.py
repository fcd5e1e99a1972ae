"""Reads dead letters again for a replay, under today's settings or from a corrected body."""

from email_validator import EmailNotValidError, validate_email
from msgspec.structs import replace
from sqlalchemy import Connection

from admin.actions.refusals import Invalid
from bridge import intake
from db import aggregates, entries, queue, reading_settings
from db.bulk import now
from domain import entries as transitions
from domain.duplicates import identity_of
from domain.entries import Arrival, Entry, Outcome, Reason
from domain.events import Event
from domain.records import Record


def replay_letters(
    connection: Connection, letters: list[Entry], body: bytes | None
) -> tuple[list[Outcome], list[Entry]]:
    """Replay the letters, and return their outcomes and their successors.

    A letter that still reads as the same event keeps its id. Any other is closed, and its new
    reading is queued as a new entry, the successor, unless that would be a duplicate.
    """
    outcomes, changed, successors = [], [], []
    for letter, new in zip(letters, read_again(connection, letters, body), strict=True):
        old = transitions.new_entry(new.record, letter.event, letter.origin, letter.authority)
        is_same = new.event.aggregate == old.event.aggregate and new.entry.key in (
            old.key,
            letter.key,
        )
        if body is None and is_same:
            outcomes.append(transitions.replay(letter, new.event))
        else:
            changed.append((letter, new))
    queued = _enqueue(connection, [new for _, new in changed]) if changed else {}
    for letter, new in changed:
        successor = queued.pop(new.record, None)
        reason: Reason = "replaced" if successor else "duplicate"
        outcomes.append(transitions.finish(letter, "skipped", reason))
        if successor:
            successors.append(successor)
            if new.event.aggregate == letter.event.aggregate:
                outcomes.append(transitions.replay_successor(letter, successor))
    return outcomes, successors


def _enqueue(connection: Connection, arrivals: list[Arrival]) -> dict[Record, Entry]:
    """Queue the arrivals that are not duplicates, and return each one's entry by its record."""
    stored, _ = entries.add_unless_known(connection, arrivals)
    ids = queue.newest_ids(connection, {each.event.aggregate_id for each in stored})
    time = now(connection)
    return {
        each.record: replace(each.entry, id=ids[identity_of(each.entry)], received_at=time)
        for each in stored
    }


def read_again(connection: Connection, letters: list[Entry], body: bytes | None) -> list[Arrival]:
    """Read the letters' records under today's settings, or read the corrected `body` in their place."""
    stored = entries.records(connection, [each.id for each in letters])
    read = intake.reader(reading_settings.in_force(connection))
    arrivals = []
    for letter in letters:
        record = stored[letter.id]
        corrected = record if body is None else replace(record, value=body, decoded=None)
        new = read(corrected, letter.origin, "correction")
        arrivals.append(Arrival(new.record, replace(new.entry, first_id=letter.arrival)))
        if body is not None:
            _check_correction(connection, Arrival(record, letter), arrivals[-1].event)
    return intake.with_keys_settled(connection, arrivals)


def _check_correction(connection: Connection, letter: Arrival, correction: Event) -> None:
    """Refuse a corrected body that is flawed, or that is about another aggregate."""
    if correction.flaw:
        raise Invalid("body", f"cannot be used: {correction.flaw.detail}")
    if correction.user and correction.user.email:
        try:  # PIN will take it as confirmed. Talent confirms its own, but nobody has seen this one.
            validate_email(correction.user.email, check_deliverability=False)
        except EmailNotValidError:
            raise Invalid("body", "cannot be used: Email is not an email address") from None
    kind, key = correction.aggregate
    exists = aggregates.read(connection, kind, [key]) or entries.awaiting_a_task(connection, [key])
    if not transitions.may_correct(letter, correction, bool(exists)):
        problem = "is about someone else: its Payload.Id and its type must be the dead letter's"
        raise Invalid("body", problem)
