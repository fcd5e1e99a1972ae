"""Each running role says, every few seconds, that it is there and how it is doing."""

import os
import socket
import time
from contextlib import suppress
from datetime import datetime

from sqlalchemy import Connection, text
from sqlalchemy.exc import DBAPIError

from db.common.engine import engine
from runtime import liveness
from runtime.errors import MISSING

PERIOD_SECONDS = 5
FRESH = "seen_at > now() - interval '20 seconds'"


class Pulse:
    def __init__(self, role: str) -> None:
        self.role = role
        self._last = float("-inf")
        self.trouble: str | None = None

    @property
    def due(self) -> bool:
        return time.monotonic() - self._last >= PERIOD_SECONDS

    def beat(self, trouble: str | None = None, behind: int | None = None) -> None:
        """Cheap to call often: it writes once a period, or when the trouble changes."""
        if not self.due and trouble == self.trouble:
            return
        self._last, self.trouble = time.monotonic(), trouble
        liveness.touch(self.role)
        # A heartbeat that cannot be written shows as a missing one, which is the truth.
        with suppress(DBAPIError), engine().begin() as connection:
            connection.execute(
                text("""
                    INSERT INTO ops.heartbeats (role, instance, behind, trouble)
                    VALUES (:role, :instance, :behind, :trouble)
                    ON CONFLICT (role, instance) DO UPDATE
                    SET seen_at = now(), behind = excluded.behind, trouble = excluded.trouble
                """),
                {
                    "role": self.role,
                    "instance": f"{socket.gethostname()}/{os.getpid()}",
                    "behind": behind,
                    "trouble": trouble,
                },
            )


def is_cut_off(connection: Connection, role: str) -> bool:
    """Whether a running instance cannot reach a service. A missing topic holds nothing back."""
    query = f"""
        SELECT 1 FROM ops.heartbeats WHERE role = :role AND {FRESH} AND strpos(trouble, :missing) = 0
    """
    return connection.scalar(text(query), {"role": role, "missing": MISSING}) is not None


def prune(connection: Connection, before: datetime, limit: int) -> int:
    """Forget instances that are long gone, but never the last sign of a role."""
    return connection.execute(
        text("""
            DELETE FROM ops.heartbeats WHERE (role, instance) IN (
                SELECT role, instance FROM ops.heartbeats old
                WHERE seen_at < least(:before, now() - interval '1 hour')
                    AND seen_at < (SELECT max(seen_at) FROM ops.heartbeats WHERE role = old.role)
                LIMIT :limit FOR UPDATE SKIP LOCKED
            )
        """),
        {"before": before, "limit": limit},
    ).rowcount
