"""The sync's transaction: lock, load, decide, write. The caller commits it whole (R8)."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from sqlalchemy import Connection

from db.common import counters, heartbeats
from db.common.rows import limit_lock_waits, prefer_indexes
from db.sync import aggregates, companies, inbox, letters, outbox, users
from domain.decide import Entry, Outcome, SetAside, decide
from domain.events import AggregateType, Event, Obstacle
from domain.verdicts import Retries, Verdict, verdict
from runtime import metrics
from runtime.settings import Work

EVENTS_PER_TRANSACTION = 5_000
LOCK_WAIT_MILLISECONDS = 500

_TABLES: dict[AggregateType, Any] = {"Tenant": companies, "User": users}


@dataclass(frozen=True)
class Commit:
    """What one transaction did."""

    verdicts: list[tuple[Event, Verdict]]
    published: bool = False
    freed: Sequence[str] = ()  # Companies that are now there, and numbers that were released.
    full: bool = False  # More may be due.
    locked_out: UUID | None = None  # An aggregate whose row other code keeps locked.


def apply(
    connection: Connection,
    kind: AggregateType,
    ids: Sequence[UUID],
    only: int | None = None,
    fault: Obstacle | None = None,
) -> Commit:
    """Apply what is due, or `only` one event. With a `fault`, only what it takes away applies."""
    entries = _lock_and_load(connection, kind, ids, only)
    if not entries:
        return Commit([])
    table = _TABLES[kind]
    replicas = table.replicas(connection, entries, aggregates.marks(connection, kind, entries))

    outcomes = [
        outcome for key, each in entries.items() for outcome in decide(replicas[key], each, fault)
    ]

    changed = [replica for replica in replicas.values() if replica.messages]
    freed = table.save(connection, changed)
    outbox.add(connection, [message for replica in changed for message in replica.messages])
    marks = {
        key: each.marks for key, each in replicas.items() if each.marks is not each.stored_marks
    }
    aggregates.save(connection, kind, marks)
    taken = sum(entry.due for each in entries.values() for entry in each)
    verdicts = _record(connection, kind, outcomes)
    return Commit(verdicts, bool(changed), freed, full=taken == EVENTS_PER_TRANSACTION)


def set_aside(
    connection: Connection, kind: AggregateType, key: UUID, only: int, fault: Obstacle
) -> Commit:
    """For an event of which nothing at all can be written."""
    entries = _lock_and_load(connection, kind, [key], only).get(key, [])
    outcomes = [SetAside(entry, fault, entry.holder_id) for entry in entries if entry.due]
    return Commit(_record(connection, kind, outcomes))


def _lock_and_load(
    connection: Connection, kind: AggregateType, ids: Sequence[UUID], only: int | None
) -> dict[UUID, list[Entry]]:
    prefer_indexes(connection)
    aggregates.lock(connection, kind, ids)
    # Other PIN code may hold a row for long, and tasks that waited for it would take every worker.
    limit_lock_waits(connection, LOCK_WAIT_MILLISECONDS)
    return inbox.entries(connection, kind, ids, EVENTS_PER_TRANSACTION, only)


def _record(
    connection: Connection, kind: AggregateType, outcomes: Sequence[Outcome]
) -> list[tuple[Event, Verdict]]:
    work = Work.load()
    jitter = random.uniform(0.5, 1)
    retries = Retries(work.retry_base_seconds, work.retry_max_seconds, work.retry_attempts, jitter)
    held_up = _held_up(connection, outcomes)
    verdicts = [(outcome.entry.event, verdict(outcome, retries, held_up)) for outcome in outcomes]
    final = {each.id: each for _, each in verdicts}  # One task may set an event aside and close it.
    inbox.record(connection, final.values())
    if new_letters := [each.id for each in final.values() if each.new_letter]:
        letters.note_for_announcing(connection, new_letters)
    if troubled := {
        outcome.entry.event.aggregate_id
        for outcome, (_, each) in zip(outcomes, verdicts, strict=True)
        if each.state == "dead" or outcome.entry.shows_as_trouble
    }:
        letters.settle(connection, kind, troubled)
    counters.add(connection, _counts(kind, [each for _, each in verdicts]))
    return verdicts


def _held_up(connection: Connection, outcomes: Sequence[Outcome]) -> set[UUID]:
    """The awaited aggregates whose events may be stuck in an outage or a queue of ours."""
    awaited = {
        outcome.obstacle.awaited_id
        for outcome in outcomes
        if isinstance(outcome, SetAside) and outcome.obstacle.awaited_id
    }
    if not awaited or heartbeats.is_cut_off(connection, "bridge"):
        return awaited
    return inbox.with_pending_events(connection, awaited)


def _counts(kind: AggregateType, verdicts: list[Verdict]) -> Counter[counters.Series]:
    counts = Counter((metrics.EVENTS.name, str(each.action)) for each in verdicts)
    for each in verdicts:
        if each.reason == "stale":
            counts[metrics.STALE.name, kind] += 1
        elif each.new_letter:
            counts[metrics.DEAD_LETTERS.name, str(each.code)] += 1
            if each.action == "conflict":
                counts[metrics.CONFLICTS.name, kind] += 1
    return counts
