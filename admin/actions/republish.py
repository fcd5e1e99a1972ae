"""Publishes every replicated entity again, under a Version that no reader will drop as stale."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import get_args
from uuid import UUID

from sqlalchemy import Connection

from admin.actions import audit
from db import aggregates, entities, outbox, schema, users
from db.engine import transaction
from db.entities import COMPANIES, USERS
from db.reports import overview
from domain.events import NIL, AggregateType
from domain.outgoing import (
    above_any_version,
    access_changed,
    company_upserted,
    message,
    user_upserted,
)
from worker import queues

BATCH_SIZE = 1_000


@dataclass(frozen=True)
class Republished:
    companies: int
    users: int
    pending: int  # Events that the workers have not tried yet.


def republish(actor: str, reason: str | None, tell: Callable[[str], None]) -> Republished:
    """It commits batch by batch, and is safe to interrupt and to repeat."""
    with transaction() as connection:
        schema.require_current(connection)
        audit.record(connection, actor, "republish", reason)
    done = {kind: _publish_all(kind) for kind in get_args(AggregateType)}
    for kind, (_, ids) in done.items():
        if ids:
            tell(f"Waiting for {len(ids)} row(s) that other code keeps locked, such as {ids[0]}.")
        while ids := _publish(kind, ids):
            time.sleep(1)
    with transaction() as connection:
        return Republished(done["Tenant"][0], done["User"][0], overview.backlog(connection).pending)


def _publish_all(kind: AggregateType) -> tuple[int, list[UUID]]:
    """How many there are, and those of them that were locked."""
    locked: list[UUID] = []
    count, last = 0, NIL
    while True:
        with transaction() as connection:
            ids = entities.of_type(kind).replicas_after(connection, last, BATCH_SIZE)
        if not ids:
            return count, locked
        locked += _publish(kind, ids)
        count, last = count + len(ids), ids[-1]


def _publish(kind: AggregateType, ids: list[UUID]) -> list[UUID]:
    """Returns those that were locked."""
    locked: list[UUID] = []
    while ids:
        with transaction() as connection:
            size = aggregates.batch_size(
                aggregates.read(connection, kind, ids[:BATCH_SIZE]).values()
            )
            size = min(size, BATCH_SIZE)
            locked += _publish_again(connection, kind, ids[:size])
        queues.send("relay")
        ids = ids[size:]
    return locked


def _publish_again(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> set[UUID]:
    """Returns those left out, whose rows other code keeps locked."""
    now = time.time()
    if kind == "Tenant":
        stored, locked = COMPANIES.lock_free(connection, ids)
        companies = [above_any_version(row, now) for row in stored.values()]
        COMPANIES.save(connection, companies)
        outbox.add(connection, [message(row.id, company_upserted(row)) for row in companies])
        return locked
    held, locked = USERS.lock_free(connection, ids)
    rows, roles = (
        [above_any_version(row, now) for row in held.values()],
        users.live_roles(connection, held),
    )
    USERS.save(connection, rows)
    payloads = [
        (row, each)
        for row in rows
        for each in (user_upserted(row), access_changed(row, roles[row.id]))
    ]
    outbox.add(connection, [message(row.id, payload) for row, payload in payloads])
    return locked
