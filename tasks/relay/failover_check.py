"""Notices a failover that has lost the commits whose messages the relay last sent.

The bridge notices any other loss, but it hears of what is published only a moment later.
"""

import time
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection

from db import positions, recovery
from db.bulk import now
from db.outbox import Unsent

MEMORY_SECONDS = 300  # By then the bridge knows, and the record of the batch may be pruned.


class FailoverCheck:
    def __init__(self) -> None:
        self._server: datetime | None = None
        self._sent: list[str] = []  # The EventIds of the last batch.
        self._since: datetime | None = None
        self._forget_at = 0.0

    def remember(self, connection: Connection, rows: Sequence[Unsent]) -> None:
        if rows:
            self._sent = [row.event_id for row in rows]
            self._since = min(now(connection), *(row.occurred_at for row in rows))
            self._forget_at = time.monotonic() + MEMORY_SECONDS

    def run(self, connection: Connection) -> None:
        """Start the recovery if another server now answers, and it lacks the last batch."""
        server = recovery.server_started_at(connection)
        if server == self._server:
            if time.monotonic() > self._forget_at:
                self._since = None
        elif self._since and recovery.has_lost(connection, self._sent, self._since):
            positions.note_restore(connection, "bridge", self._since)
            self._since = None
        self._server = server
