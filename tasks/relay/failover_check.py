"""Notices a failover that has lost the commits whose messages the relay last sent.

The bridge notices any other loss, but it hears of what is published only a moment later.
"""

import time
from collections.abc import Sequence
from datetime import datetime
from uuid import UUID

from sqlalchemy import Connection

from db import positions, recovery
from db.engine import after_commit
from db.outbox import Unsent
from db.recovery import Standing

MEMORY_SECONDS = 300  # By then the bridge knows, and the record of the batch may be pruned.


class FailoverCheck:
    def __init__(self) -> None:
        self._server: datetime | None = None
        self._sent: list[str] = []  # The EventIds of the last batch.
        self._since: datetime | None = None
        self._forget_at = 0.0

    def remember(self, rows: Sequence[Unsent]) -> None:
        if rows:
            self._sent = [row.event_id for row in rows]
            self._since = min(row.occurred_at for row in rows)
            self._forget_at = time.monotonic() + MEMORY_SECONDS

    def run(self, connection: Connection) -> Standing:
        """Start the recovery if another server now answers, and it lacks the last batch.

        Return how the database then stands.
        """
        standing = recovery.standing(connection)
        server = standing.server_started_at
        if server == self._server:
            if time.monotonic() > self._forget_at:
                self._since = None
        elif self._since and recovery.unknown_messages(
            connection, list(map(UUID, self._sent)), self._since
        ):
            positions.note_restore(connection, "bridge", self._since)
            # After a rollback, the next batch needs the evidence to notice the loss again.
            after_commit(connection, self._forget)
            return recovery.standing(connection)
        self._server = server
        return standing

    def _forget(self) -> None:
        self._since = None
