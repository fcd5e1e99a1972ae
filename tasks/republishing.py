"""Publishes entities again as they stand, under a Version that no reader has seen."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from sqlalchemy import Connection

from db import aggregates, entities, outbox
from db.entities import EntityTable
from domain.events import AggregateType
from domain.outgoing import version_floor
from tasks.running import write_all_but_refused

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
    ids: Sequence[UUID],
    skipped: Skipped,
    up_to: int | None = None,
) -> None:
    """Publish the entities, each user with its roles. With `up_to`, leave out any with a higher Version."""
    table: EntityTable[Any] = entities.of_type(kind)

    def write(part: Sequence[UUID]) -> None:
        rows, locked = table.try_lock(connection, part)
        wanted = [row for row in rows.values() if up_to is None or row.version <= up_to]
        floor = version_floor(time.time())
        table.publish(connection, wanted, above=floor, with_roles=kind == "User")
        skipped.locked |= locked

    skipped.refused |= write_all_but_refused(connection, ids, write)
