"""The sync's transaction: lock, load, decide, write. The caller commits it whole (R8)."""

import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar
from uuid import UUID

from sqlalchemy import Connection

from db import aggregates, companies, heartbeats, inbox, outbox, users
from domain.companies import CompanyReplica
from domain.decide import close_those_now_named, decide, without_early_retries
from domain.events import AggregateType, Obstacle
from domain.inbox import Entry, Outcome, Retries, by_aggregate, set_aside
from domain.status import StatusVersions
from domain.users import UserReplica
from runtime.settings import Work
from tasks import contradictions, outcomes

Replica = TypeVar("Replica", CompanyReplica, UserReplica)


@dataclass(frozen=True)
class Batch:
    """Aggregates of one type. With `only`, just that entry; with a `fault`, just what it takes away."""

    kind: AggregateType
    ids: Sequence[UUID]
    put_off_seconds: float
    only: int | None = None
    fault: Obstacle | None = None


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


def _apply(connection: Connection, batch: Batch, store: _Store[Replica]) -> Commit:
    kind: AggregateType = batch.kind
    held, busy = aggregates.lock_free(connection, kind, batch.ids)

    limit = aggregates.batch_size(held.values())
    entries = inbox.due(connection, kind, held, limit, batch.only)
    if not entries:
        return Commit(put_off=busy)
    full = len(entries) == limit
    due: dict[UUID, list[Entry]] = by_aggregate(without_early_retries(entries) if full else entries)
    resent = inbox.sent_again(connection, due, entries)
    own: list[Entry] = [letter for letter in resent if letter.event.aggregate_type == kind]
    aside = by_aggregate([*inbox.set_aside(connection, kind, due), *own])
    replicas = store.load(connection, due, held)

    awaited = {each.awaited(entry.event) for key, each in replicas.items() for entry in due[key]}
    retries = _retries(connection, {key for key in awaited if key})
    decided = {
        key: decide(replica, due[key], aside[key], retries, batch.fault)
        for key, replica in replicas.items()
    }

    for key in store.save(
        connection, [each for each in replicas.values() if each.row is not each.stored_row]
    ):
        del replicas[key]
    messages = [message for each in replicas.values() for message in each.messages]
    outbox.add(connection, messages)
    versions = {key: each.versions for key, each in replicas.items()}
    aggregates.save(
        connection, kind, {key: new for key, new in versions.items() if new != held[key]}
    )
    locked = due.keys() - replicas.keys()
    put_off = inbox.put_off(connection, kind, locked, batch.put_off_seconds) if locked else set()
    done = [outcome for key in replicas for outcome in decided[key]]
    done += close_those_now_named(resent, entries)
    contradictions.record(connection, kind, done)
    outcomes.record(connection, kind, done, versions)
    outcomes.count(connection, kind, done)

    freed = [cause for each in replicas.values() for cause in each.freed]
    remaining = list(held.keys() - locked) if full else []
    return Commit(done, bool(messages), freed, busy | put_off, remaining)


def give_up(connection: Connection, batch: Batch) -> Commit:
    """For an entry of which nothing at all can be written: set it aside with the batch's fault.

    Its block or deletion is noted all the same, so that no later write of the row can leave it out.
    """
    assert batch.fault
    held, busy = aggregates.lock_free(connection, batch.kind, batch.ids)
    done = [
        set_aside(entry, batch.fault, entry.holder_id, _retries(connection, ()))
        for entry in inbox.due(connection, batch.kind, held, 1, batch.only)
    ]
    events = [each.entry.event for each in done]
    noted = {each.aggregate_id: held[each.aggregate_id].restricted_by(each) for each in events}
    aggregates.save(connection, batch.kind, noted)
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
