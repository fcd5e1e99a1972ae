"""The sync's transaction: lock, load, decide, write. The caller commits it whole (R8)."""

import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import Connection

from db import aggregates, companies, heartbeats, inbox, outbox, users
from domain.companies import CompanyReplica
from domain.decide import close_those_now_named, decide, without_early_retries
from domain.events import NIL, AggregateType, Obstacle
from domain.inbox import Entry, Outcome, Retries, by_aggregate, set_aside
from domain.status import StatusVersions
from domain.users import UserReplica
from runtime.settings import Work
from tasks.sync import contradictions, mass_change, outcomes
from tasks.sync.mass_change import is_held

Replica = TypeVar("Replica", CompanyReplica, UserReplica)


@dataclass(frozen=True)
class Batch:
    """Aggregates of one type. With `only`, just that entry; with a `fault`, just what it takes away."""

    kind: AggregateType
    ids: Sequence[UUID]
    put_off_seconds: float
    only: int | None = None
    fault: Obstacle | None = None
    spared: Collection[UUID] | None = None  # In a mass change: those whose losses came before it.


@dataclass
class Commit:
    """What one transaction did."""

    outcomes: list[Outcome] = field(default_factory=list)
    published: bool = False
    freed: Sequence[str] = ()  # Companies that are now there, and numbers that were released.
    put_off: set[UUID] = field(default_factory=set)  # Locked, and in need of a later task.
    remaining: Sequence[UUID] = ()  # Those that may have more due than fitted.


@dataclass(frozen=True)
class _Store(Generic[Replica]):
    load: Callable[
        [Connection, Mapping[UUID, list[Entry]], Mapping[UUID, StatusVersions]], dict[UUID, Replica]
    ]
    save: Callable[[Connection, list[Replica]], set[UUID]]


def apply(connection: Connection, batch: Batch) -> Commit:
    if batch.kind == "User":
        return _apply(connection, batch, _Store(users.load_replicas, users.save_replicas))
    return _apply(connection, batch, _Store(companies.load_replicas, companies.save_replicas))


def end_holds(connection: Connection, versions: Mapping[UUID, StatusVersions]) -> set[UUID]:
    """Lift the block of users whose held deletion was rejected. Returns those that are locked."""
    held: dict[UUID, list[Entry]] = {key: [] for key, each in versions.items() if each.held}
    if not held:
        return set()
    aside = by_aggregate(inbox.set_aside(connection, "User", held))
    store = _Store(users.load_replicas, users.save_replicas)
    replicas = store.load(connection, held, versions)
    for key, replica in replicas.items():
        decide(replica, [], aside[key], _retries(connection, ()))
    return held.keys() - _write(connection, "User", store, replicas).keys()


def _apply(connection: Connection, batch: Batch, store: _Store[Replica]) -> Commit:
    kind: AggregateType = batch.kind
    ours, busy = aggregates.lock_free(connection, kind, batch.ids)

    limit = aggregates.batch_size(ours.values())
    entries = inbox.due(connection, kind, ours, limit, batch.only)
    if not entries:
        return Commit(put_off=busy)
    full = len(entries) == limit
    due: dict[UUID, list[Entry]] = by_aggregate(without_early_retries(entries) if full else entries)
    troubled: set[UUID] = inbox.troubled(connection, [*due, NIL])
    resent = inbox.sent_again(connection, troubled, entries) if troubled else []
    own: list[Entry] = [letter for letter in resent if letter.event.aggregate_type == kind]
    aside = by_aggregate([*inbox.set_aside(connection, kind, troubled & due.keys()), *own])
    nothing_aside = due.keys() - aside.keys()
    replicas = store.load(connection, due, ours)

    awaited = {each.awaited(entry.event) for key, each in replicas.items() for entry in due[key]}
    retries = _retries(connection, {key for key in awaited if key})
    decided = {
        key: decide(replica, due[key], aside[key], retries, batch.fault, is_held(key, batch.spared))
        for key, replica in replicas.items()
    }

    written = _write(connection, kind, store, replicas)
    locked = due.keys() - written.keys()
    put_off = inbox.put_off(connection, kind, locked, batch.put_off_seconds) if locked else set()
    done = [outcome for key in written for outcome in decided[key]]
    done += close_those_now_named(resent, entries)
    contradictions.record(connection, kind, done)
    versions = {key: each.versions for key, each in written.items()}
    outcomes.record(connection, kind, done, versions, nothing_aside)
    would_be_held = [key for key, each in written.items() if each.would_be_held]
    mass_change.count(connection, kind, done, would_be_held, batch.spared)
    outcomes.count(connection, kind, done)

    published = any(each.messages for each in written.values())
    freed = [cause for each in written.values() for cause in each.freed]
    return Commit(
        done, published, freed, busy | put_off, list(ours.keys() - locked) if full else []
    )


def _write(
    connection: Connection,
    kind: AggregateType,
    store: _Store[Replica],
    replicas: dict[UUID, Replica],
) -> dict[UUID, Replica]:
    """Rows, messages and versions. Returns all but those that a lock kept from being written."""
    locked = store.save(
        connection, [each for each in replicas.values() if each.row is not each.stored_row]
    )
    written = {key: each for key, each in replicas.items() if key not in locked}
    outbox.add(connection, [message for each in written.values() for message in each.messages])
    aggregates.save(
        connection,
        [each.versions for each in written.values() if each.versions != each.stored_versions],
    )
    return written


def give_up(connection: Connection, batch: Batch) -> Commit:
    """For an entry of which nothing at all can be written: set it aside with the batch's fault.

    Its block or deletion is noted as a block all the same, so that no later write can leave it out.
    """
    assert batch.fault
    held, busy = aggregates.lock_free(connection, batch.kind, batch.ids)
    done = [
        set_aside(entry, batch.fault, entry.holder_id, _retries(connection, ()))
        for entry in inbox.due(connection, batch.kind, held, 1, batch.only)
    ]
    events = [each.entry.event for each in done]
    events = [
        replace(each, status="Blocked") for each in events if each.status in ("Blocked", "Deleted")
    ]
    noted = [held[each.aggregate_id].restricted_by(each) for each in events]
    aggregates.save(connection, noted)
    outcomes.record(connection, batch.kind, done, held)
    outcomes.count(connection, batch.kind, done)
    return Commit(done, put_off=busy)


def put_off(connection: Connection, batch: Batch) -> Commit:
    held, busy = aggregates.lock_free(connection, batch.kind, batch.ids)
    return Commit(put_off=busy | inbox.put_off(connection, batch.kind, held, batch.put_off_seconds))


def _retries(connection: Connection, awaited: Collection[UUID]) -> Retries:
    """The awaited aggregates are held up if their events may be in an outage or a queue of ours."""
    if awaited and not heartbeats.is_held_up(connection, "bridge"):
        awaited = inbox.with_pending_entries(connection, awaited)
    work, jitter = Work.load(), random.uniform(0.5, 1)
    return Retries(
        work.retry_base_seconds, work.retry_max_seconds, work.retry_attempts, jitter, awaited
    )
