"""The relay's memory of what it last sent, by which it notices a failover that lost those commits.

The bridge notices any other loss, but hears of what is published only a moment later.
"""

import time
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection

from db import outbox, restores
from db.outbox import Unsent

MEMORY_SECONDS = 300  # By then the bridge knows, and the rows may be pruned.


class Witness:
    def __init__(self) -> None:
        self._server: datetime | None = None
        self._sent: list[tuple[int, str, str]] = []
        self._since: datetime | None = None
        self._forget_at = 0.0

    def sees(self, rows: Sequence[Unsent]) -> None:
        self._sent = [(row.id, row.event_id, row.key) for row in rows]
        self._since = min(row.occurred_at for row in rows)
        self._forget_at = time.monotonic() + MEMORY_SECONDS

    def check(self, connection: Connection) -> None:
        """Call it before each batch is read."""
        server = restores.server_started_at(connection)
        if server == self._server and time.monotonic() > self._forget_at:
            self._sent = []
        if server != self._server and self._sent and outbox.has_lost(connection, self._sent):
            restores.notice(connection, "bridge", self._since)
            self._sent = []
        self._server = server
