"""The sync's transaction: take, load, decide, write. The caller commits it whole (R8)."""

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import Connection

from db import aggregates, entries, heartbeats, mass_change, replicas, set_aside
from db.aggregates import States
from db.errors import Locked
from domain import entries as transitions
from domain.decide import close_resent_dead_letters, decide
from domain.entries import Entry, Outcome, Retries, SetAside, by_aggregate
from domain.events import AggregateType, Obstacle
from domain.safeguards.mass_change import end_hold_if_over
from runtime.settings import Work
from tasks.sync import outcomes
from tasks.sync.take import take


@dataclass(frozen=True)
class Batch:
    """The aggregates of one type that a task was sent for."""

    kind: AggregateType
    ids: Sequence[UUID]
    put_off_seconds: float  # How long a locked aggregate waits for its next task.
    # `isolation` sets these two while it looks for the cause of a failure.
    only: int | None = None  # Judge only the entry with this id.
    fault: Obstacle | None = None  # Set it aside with this, and apply only what it takes away.


@dataclass
class Commit:
    """What one transaction did."""

    outcomes: list[Outcome] = field(default_factory=list)
    already_judged: Sequence[Entry] = ()  # Records that were read twice, and dropped.
    messages: int = 0  # How many it added to the outbox.
    freed: Sequence[str] = ()  # Companies that are now there, and numbers that were released.
    put_off: set[UUID] = field(default_factory=set)  # Locked aggregates, which need a later task.
    remaining: Sequence[UUID] = ()  # Aggregates that may have more due than fitted.


def apply(connection: Connection, batch: Batch) -> Commit:
    """Judge what is due for the batch's aggregates, and write all that follows from it."""
    kind, limit = batch.kind, Work.load().mass_change_limit
    work = take(connection, kind, batch.ids, batch.only)

    involved = work.due
    if work.aside:
        involved = {key: due + work.aside.get(key, []) for key, due in work.due.items()}
    loaded = replicas.load(connection, kind, involved, work.states)
    count = mass_change.lock_count(connection, kind, loaded.at_risk, limit)
    retries = _retries(connection, loaded.awaited)

    decided: list[Outcome] = []
    for key, replica in loaded.replicas.items():
        aside = work.aside.get(key, ()) if work.aside else ()
        decided += decide(replica, work.due[key], aside, retries, count, batch.fault)
    if work.resent:
        decided += close_resent_dead_letters(work.resent, [each.entry for each in decided])

    changed, busy = loaded.replicas.values(), loaded.busy
    replicas.save(connection, kind, changed)
    states = {key: each.state for key, each in loaded.replicas.items()}
    outcomes.save(connection, kind, decided, states, work.stored, work.leaving_queue(busy))
    if count:
        mass_change.save_count(connection, kind, count, limit)
    put_off = entries.put_off(connection, kind, busy, batch.put_off_seconds)
    outcomes.count(connection, kind, decided)

    return Commit(
        outcomes=decided,
        already_judged=[
            each for each in work.already_judged if each.event.aggregate_id not in busy
        ],
        messages=sum(len(each.messages) for each in changed),
        freed=[cause for each in changed for cause in each.freed],
        put_off=work.busy | put_off,
        remaining=list(set(work.remaining) - work.busy - busy),
    )


def give_up(connection: Connection, batch: Batch) -> Commit:
    """Set aside an entry of which nothing at all can be written, with the batch's fault.

    Its block or deletion is still noted as a block, so that no later write can leave it out.
    """
    assert batch.fault
    work, done = take(connection, batch.kind, batch.ids, batch.only), []
    for key, [entry] in work.due.items():
        retries = _retries(connection, ())
        done.append(transitions.set_aside(entry, batch.fault, entry.holder_id, retries))
        if entry.event.status in ("Blocked", "Deleted"):
            work.states[key] = work.states[key].restricted_by(
                replace(entry.event, status="Blocked")
            )
    outcomes.save(connection, batch.kind, done, work.states, work.stored, work.leaving_queue())
    outcomes.count(connection, batch.kind, done)
    return Commit(done, work.already_judged, put_off=work.busy)


def end_holds(connection: Connection, states: States) -> None:
    """Lift the block of any of these users who no longer has a held event. Hold their locks."""
    held: dict[UUID, list[Entry]] = {key: [] for key, state in states.items() if state.held}
    aside = by_aggregate(set_aside.of_aggregates(connection, "User", held))
    loaded = replicas.load(connection, "User", held, states)
    if loaded.busy:
        raise Locked
    for key, replica in loaded.replicas.items():
        end_hold_if_over(replica, SetAside(aside[key]))
    replicas.save(connection, "User", loaded.replicas.values())
    ended = {key: each.state for key, each in loaded.replicas.items()}
    aggregates.save(connection, "User", ended, states)


def _retries(connection: Connection, awaited: Collection[UUID]) -> Retries:
    """Return the retry schedule. An awaited aggregate is held up if its events may be stuck with us."""
    if awaited and not heartbeats.is_held_up(connection, "bridge"):
        awaited = entries.awaiting_a_task(connection, awaited)
    work, jitter = Work.load(), random.uniform(0.5, 1)
    return Retries(
        work.retry_base_seconds, work.retry_max_seconds, work.retry_attempts, jitter, awaited
    )
