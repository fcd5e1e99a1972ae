"""Keeps a restored database from publishing what PIN had blocked or erased after the backup.

A withheld row leaves the outbox unsent. The recovery publishes its entity again, as it then stands.
"""

from contextlib import suppress
from uuid import UUID

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from db import lost_messages
from db.outbox import Unsent
from db.recovery import Standing
from domain.outgoing import (
    BLOCK_EVENTS,
    CompanySuspendedKafkaEvent,
    Payload,
    UserBlockedKafkaEvent,
    aggregate_type_of,
    version_floor,
)
from domain.status import RESTRICTED

PATIENCE_SECONDS = 20  # The outbox waits this long for PIN's topics to be read.


def must_wait(standing: Standing) -> bool:
    return standing.step == "topics" and standing.seconds < PATIENCE_SECONDS


def sift(
    connection: Connection, rows: list[Unsent], standing: Standing
) -> tuple[list[Unsent], list[int]]:
    """Return the rows to send, and the ids of those to withhold. Only a recovery withholds any."""
    if standing.step is None:
        return rows, []
    if standing.step == "topics":  # Anyone may have been blocked or erased: only blocks are safe.
        to_send = [block for row in rows if (block := _as_block(row))]
    else:
        lost = lost_messages.of_keys(connection, {UUID(row.key) for row in rows})
        keys = {str(each.key) for each in lost if each.may_be_pins}
        to_send = [row for row in rows if row.key not in keys]
    return to_send, list({row.id for row in rows} - {row.id for row in to_send})


def _as_block(row: Unsent) -> Unsent | None:
    """Return a row that restricts its entity as a bare block, under a Version that no reader drops."""
    said = {}
    with suppress(msgspec.DecodeError):  # Other code may have written any JSON.
        said = msgspec.json.decode(row.payload, type=dict)
    if row.event_type not in BLOCK_EVENTS and said.get("Status") not in RESTRICTED:
        return None
    key, version = UUID(row.key), version_floor(row.occurred_at.timestamp())
    block: Payload = UserBlockedKafkaEvent(key, version)
    if aggregate_type_of(row.event_type) == "Tenant":
        block = CompanySuspendedKafkaEvent(key, said.get("Reason"), version)
    return replace(row, event_type=type(block).__name__, payload=msgspec.json.encode(block))
