"""Publishes entities again, under a Version that no reader will drop as stale."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from admin.actions import audit, people
from admin.actions.audit import Actor
from admin.actions.people import PEOPLE_LISTED, Person
from admin.actions.refusals import NotFound
from db import entities, schema
from db.engine import transaction
from db.reports import overview
from domain.entities import SYNC_SOURCE
from domain.events import AGGREGATE_TYPES, NIL, AggregateType
from tasks import republishing
from tasks.republishing import BATCH_SIZE, Skipped
from worker import queues

PAUSE_SECONDS = 0.02
QUIET_SECONDS = 10  # How long to wait for the relay before telling the operator.

Notify = Callable[[str], None]


@dataclass(frozen=True)
class Republished:
    companies: int
    users: int
    refused: dict[UUID, str]  # The rows that PostgreSQL would not write, and why.
    pending: int  # Events that the workers have not tried yet.


@dataclass(frozen=True)
class ToRepublish:
    """Says whom `republish` would publish. It has no effect on any of them."""

    companies: int
    users: int
    people: list[Person]  # The first 1,000.
    dry_run: bool = True


def preview(ids: Sequence[UUID], everyone: bool) -> ToRepublish:
    counts = dict.fromkeys(AGGREGATE_TYPES, 0)
    first: list[Person] = []
    for kind, batches in _chosen(ids, everyone).items():
        for batch in batches:
            counts[kind] += len(batch)
            first += [Person(kind, key) for key in batch[: PEOPLE_LISTED - len(first)]]
    with transaction() as connection:
        return ToRepublish(counts["Tenant"], counts["User"], people.named(connection, first))


def republish(
    ids: Sequence[UUID], actor: Actor, reason: str | None, notify: Notify, everyone: bool = False
) -> Republished:
    """Publish the named entities, or every replica, or with `everyone` PIN's own rows too.

    Each batch commits, so stopping or repeating is safe.
    """
    chosen = _chosen(ids, everyone)
    with transaction() as connection:
        details: dict[str, Any] = {"ids": ids} if ids else {"all": True} if everyone else {}
        audit.record(connection, actor, "republish", reason, **details)
    counts = dict.fromkeys(AGGREGATE_TYPES, 0)
    skipped = {kind: Skipped() for kind in AGGREGATE_TYPES}
    for kind, batches in chosen.items():
        for batch in batches:
            _publish(kind, batch, skipped[kind], notify)
            counts[kind] += len(batch)
    for kind, left in skipped.items():
        if left.locked:
            notify(f"Waiting for {len(left.locked)} locked row(s), such as {min(left.locked)}.")
        while left.locked:
            time.sleep(0.5)
            again, left.locked = sorted(left.locked), set()
            _publish(kind, again, left, notify)
        counts[kind] -= len(left.refused)
    refused = skipped["Tenant"].refused | skipped["User"].refused
    with transaction() as connection:
        pending = overview.backlog(connection).pending
    return Republished(counts["Tenant"], counts["User"], refused, pending)


def _chosen(ids: Sequence[UUID], everyone: bool) -> dict[AggregateType, Iterable[list[UUID]]]:
    """Check the request, and return the batches of each type's ids, with the companies first."""
    with transaction() as connection:
        schema.require_current(connection)
        named = {kind: entities.of_type(kind).existing(connection, ids) for kind in AGGREGATE_TYPES}
    if unknown := set(ids).difference(*named.values()):
        raise NotFound(f"no company or user has the id {min(unknown)}, so nothing was published")
    return {kind: [sorted(own)] if ids else _batches(kind, everyone) for kind, own in named.items()}


def _batches(kind: AggregateType, everyone: bool) -> Iterator[list[UUID]]:
    table, ids = entities.of_type(kind), [NIL]
    condition = "true" if everyone else f"sync_source = '{SYNC_SOURCE}'"
    while True:
        with transaction() as connection:
            ids = table.ids_after(connection, ids[-1], BATCH_SIZE, condition)
        if not ids:
            return
        yield ids


def _publish(kind: AggregateType, ids: list[UUID], skipped: Skipped, notify: Notify) -> None:
    while ids:
        _wait_for_outbox_room(notify)
        with transaction() as connection:
            size = republishing.batch_size(connection, kind, ids[:BATCH_SIZE])
            republishing.publish_again(connection, kind, ids[:size], skipped)
        queues.send("relay")
        ids = ids[size:]


def _wait_for_outbox_room(notify: Notify) -> None:
    notify_at = time.monotonic() + QUIET_SECONDS
    while True:
        with transaction() as connection:
            if not republishing.is_crowded(connection):
                return
        if time.monotonic() > notify_at:
            notify("Waiting for the relay to send what is in the outbox. See `talent-sync status`.")
            notify_at = float("inf")
        time.sleep(PAUSE_SECONDS)
