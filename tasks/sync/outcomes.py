"""Stores what became of entries, for a task and an operator alike. Hold the aggregates' lock."""

from collections import Counter
from collections.abc import Mapping, Sequence
from uuid import UUID, uuid4

from msgspec.structs import replace
from sqlalchemy import Connection

from db import (
    aggregates,
    contradictions,
    counters,
    entries,
    journal,
    notifications,
    set_aside,
    sync_states,
)
from db.aggregates import States
from db.queue import Places
from domain.changes import LOSSES
from domain.entries import Entry, Outcome, by_aggregate
from domain.events import NIL, AggregateType, Code
from domain.status import AggregateState
from domain.sync_state import SyncState, conflicts, rivals, sync_state
from runtime import metrics


def save(
    connection: Connection,
    kind: AggregateType,
    outcomes: Sequence[Outcome],
    states: States,
    stored: States,
    queued: Places | None = None,
) -> States:
    """Store the entries and the aggregates' states, and the sync states and tickets that follow.

    `stored` has the states as they were loaded, and `queued` the entries that now leave the queue.
    Return the states as they were saved.
    """
    states = states | contradictions.close_settled(connection, kind, states)
    # One task may set an entry aside and close it.
    final = {each.entry.id: each for each in outcomes}
    still_open = entries.save(connection, final, queued or {})
    journal.add_tries(connection, outcomes)

    # A task has loaded only part of what is set aside, so these few aggregates are looked at again.
    with_set_aside = {key for key, state in states.items() if state.has_set_aside}
    with_set_aside |= {each.entry.event.aggregate_id for each in still_open}
    aside = by_aggregate(set_aside.of_aggregates(connection, kind, with_set_aside))
    states |= {key: replace(states[key], has_set_aside=key in aside) for key in with_set_aside}
    aggregates.save(connection, kind, states, stored)
    first: list[SyncState] = []
    later: list[SyncState] = []
    for key, state in states.items():
        if key.int:
            # Other code may have left a sync state for a new aggregate. The batch then fails, and is split.
            is_first = len(states) > 1 and not (stored and key in stored)
            (first if is_first else later).append(
                sync_state(key, state, aside.get(key, ()) if aside else ())
            )
    sync_states.insert(connection, kind, first)
    sync_states.save(connection, kind, later)

    to_announce = [_about_letter(each.entry) for each in still_open if each.is_new_dead_letter]
    if kind == "User" and with_set_aside:
        to_announce += _settle_tickets(
            connection, {key: aside[key] for key in with_set_aside}, states
        )
    notifications.add(connection, to_announce)
    return states


def _settle_tickets(
    connection: Connection,
    aside: Mapping[UUID, list[Entry]],
    states: Mapping[UUID, AggregateState],
) -> list[dict[str, object]]:
    """Open and close care tickets to match the users' conflicts, and return those that were opened."""
    tickets = sync_states.open_tickets(connection, aside)
    wanted = {(key, each.holder_id): each for key in aside for each in conflicts(aside[key])}
    opened = [_about_ticket(letter) for pair, letter in wanted.items() if pair not in tickets]
    closed = [
        ticket
        for (key, holder_id), ticket in tickets.items()
        if holder_id not in rivals(states[key], aside[key])
    ]
    if opened or closed:
        sync_states.save_tickets(connection, opened, closed)
    return opened


def _about_letter(letter: Entry) -> dict[str, object]:
    kind, key = letter.event.aggregate
    return {
        "kind": "dead_letter",
        "id": letter.id,
        "code": letter.code,
        "aggregate_type": kind,
        "external_id": None if key == NIL else key,
    }


def _about_ticket(letter: Entry) -> dict[str, object]:
    return {
        "kind": "care_ticket",
        "id": uuid4(),
        "code": letter.code,
        "dead_letter_id": letter.id,
        "user_id": letter.event.aggregate_id,
        "holder_user_id": letter.holder_id,
    }


def count(connection: Connection, kind: AggregateType, outcomes: Sequence[Outcome]) -> None:
    """Add the outcomes to the metrics' counters."""
    counts: Counter[counters.Series] = Counter()
    timestamps = []
    for each in outcomes:
        entry, action = each.entry, each.action
        counts[metrics.EVENTS.name, action] += 1
        if entry.state == "applied" and entry.origin == "kafka" and entry.authority == "ordinary":
            timestamps.append(entry.timestamp)
        # An entry that was set aside, but not held, was counted when its losses applied.
        is_late = entry.code and entry.code != Code.HELD and entry.state == "applied"
        if action != "created" and each.changes.effects and not is_late:
            for loss in LOSSES.keys() & each.changes.effects:
                counts[metrics.LOSSES.name, LOSSES[loss]] += 1
        if each.reason == "stale":
            counts[metrics.STALE.name, kind] += 1
        elif each.is_new_dead_letter:
            counts[metrics.DEAD_LETTERS.name, str(entry.code)] += 1
            if action == "conflict":
                counts[metrics.CONFLICTS.name, kind] += 1
    counts.update(metrics.delay_counts(timestamps))
    counters.add(connection, counts)
