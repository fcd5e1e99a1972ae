"""Records what became of entries, for a task and an operator alike. Hold the aggregates' lock."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from uuid import UUID, uuid4

from sqlalchemy import Connection

from db import counters, inbox, notifications, sync_states
from domain.events import NIL, AggregateType
from domain.inbox import Entry, Outcome, by_aggregate
from domain.status import StatusVersions
from domain.sync_state import conflicts, rivals, sync_state
from runtime import metrics


def record(
    connection: Connection,
    kind: AggregateType,
    outcomes: Sequence[Outcome],
    versions: Mapping[UUID, StatusVersions],
    nothing_aside: Set[UUID] = frozenset(),
) -> None:
    """Save the entries, and then the sync states, tickets and notifications that follow from them.

    Those with `nothing_aside` before these outcomes have no ticket either.
    """
    # One task may set an entry aside and close it.
    final = {each.entry.id: each for each in outcomes}
    inbox.save(connection, final.values())
    told = [_about_letter(each.entry) for each in final.values() if each.is_new_dead_letter]
    ids = versions.keys() - {NIL}
    still_open = {each.entry.event.aggregate_id for each in final.values() if each.entry.is_open}
    with_entries = ids - (nothing_aside - still_open)
    aside = by_aggregate(inbox.set_aside(connection, kind, with_entries))
    sync_states.save(connection, kind, [sync_state(key, versions[key], aside[key]) for key in ids])
    if kind == "User" and with_entries:
        told += _settle_tickets(connection, {key: aside[key] for key in with_entries}, versions)
    notifications.add(connection, told)


def _settle_tickets(
    connection: Connection,
    aside: Mapping[UUID, list[Entry]],
    versions: Mapping[UUID, StatusVersions],
) -> list[dict[str, object]]:
    """Returns the tickets that it opens."""
    tickets = sync_states.open_tickets(connection, aside)
    wanted = {(key, each.holder_id): each for key in aside for each in conflicts(aside[key])}
    opened = [_about_ticket(letter) for pair, letter in wanted.items() if pair not in tickets]
    closed = [
        ticket
        for (key, holder_id), ticket in tickets.items()
        if holder_id not in rivals(versions[key], aside[key])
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
    counts = Counter((metrics.EVENTS.name, str(each.action)) for each in outcomes)
    for each in outcomes:
        for loss in each.losses:
            counts[metrics.LOSSES.name, loss] += 1
        if each.reason == "stale":
            counts[metrics.STALE.name, kind] += 1
        elif each.is_new_dead_letter:
            counts[metrics.DEAD_LETTERS.name, str(each.entry.code)] += 1
            if each.action == "conflict":
                counts[metrics.CONFLICTS.name, kind] += 1
    counters.add(connection, counts)
