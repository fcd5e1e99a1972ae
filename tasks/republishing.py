"""Publishes entities again as they stand, under a Version that no reader has seen."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import Connection

from db import aggregates, outbox, roles
from db.engine import savepoint
from db.entities import COMPANIES, USERS, EntityTable, Row
from db.errors import Refused
from domain.events import AggregateType
from domain.outgoing import access_changed, message, version_floor

BATCH_SIZE = 500
CROWDED_ROWS = 1_000  # Live changes queue behind these in the outbox, so no more are added.


@dataclass
class Skipped:
    locked: set[UUID] = field(default_factory=set)
    refused: dict[UUID, str] = field(default_factory=dict)


def is_crowded(connection: Connection) -> bool:
    return outbox.count_unsent(connection, CROWDED_ROWS) == CROWDED_ROWS


def batch_size(connection: Connection, kind: AggregateType, ids: Collection[UUID]) -> int:
    return min(BATCH_SIZE, aggregates.batch_size(aggregates.read(connection, kind, ids).values()))


def publish_again(
    connection: Connection,
    kind: AggregateType,
    ids: list[UUID],
    skipped: Skipped,
    up_to: int | None = None,
) -> None:
    """A user goes with its roles. With `up_to`, only those whose version is no higher."""
    try:
        with savepoint(connection):
            if kind == "User":
                skipped.locked |= _publish(connection, USERS, ids, up_to)
            else:
                skipped.locked |= _publish(connection, COMPANIES, ids, up_to)
    except Refused as refusal:
        if half := len(ids) // 2:
            publish_again(connection, kind, ids[:half], skipped, up_to)
            publish_again(connection, kind, ids[half:], skipped, up_to)
        else:
            skipped.refused[ids[0]] = str(refusal)


def _publish(
    connection: Connection, table: EntityTable[Row], ids: list[UUID], up_to: int | None
) -> set[UUID]:
    held, locked = table.lock_free(connection, ids)
    floor = version_floor(time.time()) + 1
    rows = [
        replace(row, version=max(row.version + 1, floor))
        for row in held.values()
        if up_to is None or row.version <= up_to
    ]
    table.save_versions(connection, rows)
    live = roles.live(connection, held) if table is USERS else None
    messages = []
    for row in rows:
        messages.append(message(row.id, table.snapshot(row)))
        if live is not None:
            messages.append(message(row.id, access_changed(row, live[row.id])))
    outbox.add(connection, messages)
    return locked
