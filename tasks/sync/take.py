"""The first step of the sync's transaction: locks a batch's aggregates, and takes their due entries."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import Connection

from db import aggregates, entries, queue, set_aside
from db.aggregates import States
from domain import duplicates
from domain.entries import Entry, by_aggregate
from domain.events import AggregateType
from domain.status import AggregateState

MOST_ENTRIES = aggregates.batch_size(())
_NEW = AggregateState()


@dataclass
class Work:
    """What one transaction has locked and will judge."""

    busy: set[UUID]  # Aggregates that another task or an operator holds.
    stored: States  # The states as they were loaded. A new aggregate has none.
    places: queue.Places
    states: States = field(default_factory=dict)  # One for each aggregate that has work.
    queued: list[Entry] = field(default_factory=list)  # These leave the queue, re-read ones too.
    already_judged: list[Entry] = field(default_factory=list)  # Records that were read twice.
    due: dict[UUID, list[Entry]] = field(default_factory=dict)
    aside: dict[UUID, list[Entry]] = field(default_factory=dict)
    resent: list[Entry] = field(default_factory=list)  # Dead letters with a due entry's EventId.
    remaining: Collection[UUID] = ()  # Aggregates that may have more due than fitted.

    def leaving_queue(self, left_out: Collection[UUID] = ()) -> queue.Places:
        """Return the places of the queued entries, less those of the aggregates that were left out."""
        return {
            each.id: self.places[each.id]
            for each in self.queued
            if not (left_out and each.event.aggregate_id in left_out)
        }


def take(
    connection: Connection, kind: AggregateType, ids: Sequence[UUID], only: int | None = None
) -> Work:
    """Lock the aggregates that are free, and return their due entries, or `only` the one with that id."""
    new = queue.try_take(connection, kind, ids, 1 if only else MOST_ENTRIES)
    # A retry must not go before its aggregate's new events, which may lie beyond a cut.
    queue_has_more = new.is_cut and not only
    free = [key for key in ids if key not in new.busy] if new.busy else ids
    stored, busy = aggregates.try_lock(
        connection,
        kind,
        {each.event.aggregate_id for each in new.entries} if queue_has_more else free,
    )
    work = Work(new.busy | busy, stored, new.places)

    states = _with_sizes(stored, new)
    limit = aggregates.batch_size(states.values())
    with_set_aside = [key for key, state in stored.items() if state.has_set_aside]
    with_set_aside, work.remaining = with_set_aside[:limit], with_set_aside[limit:]

    left_out = busy | set(work.remaining)
    fresh = [each for each in new.entries if not (left_out and each.event.aggregate_id in left_out)]
    aside = set_aside.of_aggregates(connection, kind, with_set_aside)
    retries = [] if queue_has_more else [each for each in aside if each.is_due]
    due = fresh + sorted(retries, key=lambda each: each.id)
    if only:
        due = [each for each in due if each.id == only]
    if queue_has_more or len(due) > limit or len(retries) >= set_aside.MOST_SCHEDULED:
        work.remaining = ids

    due = due[:limit]
    work.queued = [each for each in due if each.id in new.places]
    work.due = by_aggregate(due)
    # Only an aggregate with a history, or with several entries, can have a repeat.
    if stored or len(work.due) < len(due):
        due = _mark_repeats(connection, due, work)
    work.states = {key: states.get(key, _NEW) for key in work.due}
    if due and (with_set_aside or set_aside.has_nameless(connection)):
        work.resent = set_aside.letters_sent_again(connection, work.due, due)
    own_letters = [each for each in work.resent if each.event.aggregate_type == kind]
    work.aside = by_aggregate(aside + own_letters)
    return work


def _with_sizes(stored: States, new: queue.Taken) -> States:
    """Return the states, each with the size of its aggregate's largest entry so far."""
    states = dict(stored)
    for entry in new.entries if new.large else ():
        if size := new.large.get(entry.id):
            state = states.get(entry.event.aggregate_id, _NEW)
            states[entry.event.aggregate_id] = replace(state, size=max(state.size, size))
    return states


def _mark_repeats(connection: Connection, due: list[Entry], work: Work) -> list[Entry]:
    """Return the entries with their repeats marked (R1), less the records that were read before."""
    known = [each for each in work.queued if each.event.aggregate_id in work.stored]
    seen = entries.first_records(connection, [duplicates.identity_of(each) for each in known])
    if not (repeats := duplicates.find_repeats(work.queued, seen)):
        return due
    records = entries.records(connection, [each.id for each in repeats])
    fingerprints = {key: record.fingerprint for key, record in records.items()}
    others = [duplicates.identities_of_repeat(each, fingerprints[each.id]) for each in repeats]
    seen |= entries.first_records(connection, [identity for pair in others for identity in pair])
    marked = {
        each.id: duplicates.mark_repeat(each, fingerprints[each.id], seen) for each in repeats
    }
    work.already_judged = [each for each in repeats if marked[each.id] is None]
    due = [entry for each in due if (entry := marked.get(each.id, each))]
    work.due = by_aggregate(due)
    return due
