"""The sync's transaction: lock, load, decide, write, commit (R8)."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from psycopg2.errors import LockNotAvailable
from sqlalchemy import Connection

from db.common import counters, heartbeats
from db.common.engine import as_failure, engine
from db.common.rows import limit_lock_waits, prefer_indexes
from db.sync import aggregates, companies, due, inbox, letters, outbox, users
from domain.decide import Entry, Outcome, SetAside, decide
from domain.events import AggregateType, Code, Event, Obstacle
from domain.verdicts import Retries, Verdict, verdict
from runtime import metrics
from runtime.errors import Outage
from runtime.logs import log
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


def apply_due(kind: AggregateType, ids: Sequence[UUID]) -> Iterator[Commit]:
    """Apply all that is due for these aggregates. A failure is narrowed down to its event."""
    while True:
        commit = _attempt(kind, ids)
        if isinstance(commit, Exception):
            break
        yield commit
        if not commit.full:
            return
    if len(ids) > 1:
        yield from apply_due(kind, ids[: len(ids) // 2])
        yield from apply_due(kind, ids[len(ids) // 2 :])
        return
    with engine().begin() as connection:
        prefer_indexes(connection)
        entry_ids = inbox.due_ids(connection, kind, ids[0])
        due.renew(connection, kind, ids[0])  # They have a task, so the sweeper must add none.
    for entry_id in entry_ids:
        commit = _apply_alone(kind, ids[0], entry_id)
        yield commit
        if commit.locked_out:
            return


def _apply_alone(kind: AggregateType, key: UUID, entry_id: int) -> Commit:
    """If it fails even alone, set it aside, with what it takes away if that much can be written."""
    error = _attempt(kind, [key], entry_id)
    if isinstance(error, Commit):
        return error
    if isinstance(getattr(error, "orig", error), LockNotAvailable):
        return Commit([], locked_out=key)
    fault = Obstacle(Code.INTERNAL, str(as_failure(error)), retried=True)
    log.error("event failed", external_id=key, cause=fault.detail, exc_info=error)
    commit = _attempt(kind, [key], entry_id, fault)
    return commit if isinstance(commit, Commit) else _only_set_aside(kind, key, entry_id, fault)


def _attempt(
    kind: AggregateType, ids: Sequence[UUID], only: int | None = None, fault: Obstacle | None = None
) -> Commit | Exception:
    """An outage is raised. Any other error is returned, since some event may be to blame."""
    try:
        with engine().begin() as connection:
            return _apply(connection, kind, _lock_and_load(connection, kind, ids, only), fault)
    except Exception as error:
        if isinstance(as_failure(error), Outage):
            raise
        return error


def _only_set_aside(kind: AggregateType, key: UUID, entry_id: int, fault: Obstacle) -> Commit:
    with engine().begin() as connection:
        entries = _lock_and_load(connection, kind, [key], entry_id).get(key, [])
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


def _apply(
    connection: Connection,
    kind: AggregateType,
    entries: dict[UUID, list[Entry]],
    fault: Obstacle | None,
) -> Commit:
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
