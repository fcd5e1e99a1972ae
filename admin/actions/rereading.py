"""Reads dead letters again for a replay, under today's settings or from a corrected body."""

from msgspec.structs import replace
from sqlalchemy import Connection

from admin.actions.refusals import Invalid
from bridge import intake
from db import aggregates, entities, entries, queue, reading_settings, set_aside
from db.bulk import now
from domain import corrections
from domain.corrections import Rereading
from domain.duplicates import identity_of
from domain.entries import Arrival, Entry, may_correct
from domain.records import Record
from domain.status import AggregateState


def read_again(connection: Connection, letters: list[Entry], body: bytes | None) -> list[Rereading]:
    """Read the letters' records under today's settings, or check and read the `body` in their place."""
    stored = entries.records(connection, [each.id for each in letters])
    read, arrivals = intake.reader(reading_settings.in_force(connection)), []
    for letter in letters:
        record = stored[letter.id]
        corrected = record if body is None else replace(record, value=body, decoded=None)
        new = read(corrected, letter.origin, "correction")
        entry = replace(new.entry, first_id=letter.arrival)
        if body is None and record.is_emptied:  # Only the letter still knows whose it is.
            entry = replace(entry, event=letter.event, key=letter.key)
        arrivals.append(Arrival(new.record, entry))
    arrivals = intake.with_keys_settled(connection, arrivals)
    identities = [
        identity_of(new.entry)
        for letter, new in zip(letters, arrivals, strict=True)
        if new.event.id != letter.event.id  # Only another EventId can be that of another event.
    ]
    known = {*queue.newest_ids(connection, {owner for owner, _ in identities})}
    known.update(entries.first_records(connection, identities))
    found = [
        corrections.rereading(letter, new, known, body is not None)
        for letter, new in zip(letters, arrivals, strict=True)
    ]
    for each in () if body is None else found:
        _check_correction(connection, each, stored[each.letter.id])
    return found


def _check_correction(connection: Connection, found: Rereading, original: Record) -> None:
    """Refuse a corrected body that is flawed, is about another aggregate, or would change nothing."""
    if fault := corrections.fault_in(event := found.new.event, found.letter.event):
        raise Invalid("body", f"cannot be used: {fault}")
    kind, key = event.aggregate
    state = aggregates.read(connection, kind, [key]).get(key)
    exists = bool(state or entries.awaiting_a_task(connection, [key]))
    if not may_correct(Arrival(original, found.letter), event, exists):
        problem = "is about someone else: its Payload.Id and its type must be the dead letter's"
        raise Invalid("body", problem)
    row = entities.of_type(kind).read(connection, [key]).get(key)
    aside = set_aside.of_aggregates(connection, kind, [key])
    if why := corrections.why_skipped(found, row, state or AggregateState(), aside):
        raise Invalid("body", f"would change nothing: {why}")


def enqueue(connection: Connection, found: list[Rereading]) -> dict[Record, Entry]:
    """Queue the readings that are new events, and return each one's entry by its record."""
    changed = [each.new for each in found if not (each.is_same or each.is_duplicate)]
    stored = entries.add_unless_known(connection, changed)[0] if changed else []
    ids = queue.newest_ids(connection, {each.event.aggregate_id for each in stored})
    time = now(connection)
    return {
        each.record: replace(each.entry, id=ids[identity_of(each.entry)], received_at=time)
        for each in stored
    }
