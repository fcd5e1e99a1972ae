"""The last sign of life of each running instance, and the trouble that it is in."""

import os
import socket
import time
from contextlib import suppress
from datetime import datetime

from sqlalchemy import Connection

from db.bulk import run
from db.engine import transaction
from runtime import liveness
from runtime.errors import Failure, MissingTopic

PERIOD_SECONDS = 5
FRESH = "NOT stopped AND seen_at > now() - interval '20 seconds'"


def save(
    connection: Connection,
    role: str,
    instance: str,
    behind: int | None,
    trouble: str | None,
    cut_off: bool,
) -> None:
    statement = """
        INSERT INTO ops.heartbeats (role, instance, behind, trouble, cut_off)
        VALUES (:role, :instance, :behind, :trouble, :cut_off)
        ON CONFLICT (role, instance) DO UPDATE
        SET seen_at = now(), behind = :behind, trouble = :trouble, cut_off = :cut_off, stopped = false
    """
    run(
        connection,
        statement,
        role=role,
        instance=instance,
        behind=behind,
        trouble=trouble,
        cut_off=cut_off,
    )


def stop(connection: Connection, role: str, instance: str) -> None:
    statement = (
        "UPDATE ops.heartbeats SET stopped = true WHERE (role, instance) = (:role, :instance)"
    )
    run(connection, statement, role=role, instance=instance)


def is_held_up(connection: Connection, role: str) -> bool:
    """Whether a role that has ever run now has no instance, or one that cannot reach a service."""
    query = f"""
        SELECT NOT bool_or({FRESH}) OR bool_or({FRESH} AND cut_off) FROM ops.heartbeats WHERE role = :role
    """
    return bool(run(connection, query, role=role).scalar())


def prune(connection: Connection, before: datetime, limit: int) -> int:
    """Forget instances that are long gone, but never the last sign of a role."""
    statement = """
        DELETE FROM ops.heartbeats WHERE (role, instance) IN (
            SELECT role, instance FROM ops.heartbeats old
            WHERE seen_at < least(:before, now() - interval '1 hour')
                AND seen_at < (SELECT max(seen_at) FROM ops.heartbeats WHERE role = old.role)
            LIMIT :limit FOR UPDATE SKIP LOCKED
        )
    """
    return run(connection, statement, before=before, limit=limit).rowcount


class Heartbeat:
    def __init__(self, role: str) -> None:
        self.role = role
        self._last = float("-inf")
        self.trouble: str | None = None

    @property
    def due(self) -> bool:
        return time.monotonic() - self._last >= PERIOD_SECONDS

    def beat(self, trouble: Failure | None = None, behind: int | None = None) -> None:
        """Cheap to call often: it writes once a period, or when the trouble changes."""
        said = str(trouble) if trouble else None
        if not self.due and said == self.trouble:
            return
        self._last, self.trouble = time.monotonic(), said
        liveness.touch(self.role)
        # No event is held back in a topic that does not exist.
        cut_off = trouble is not None and not isinstance(trouble, MissingTopic)
        # A heartbeat that cannot be written shows as a missing one, which is the truth.
        with suppress(Failure), transaction(news=self.role == "news") as connection:
            save(connection, self.role, _instance(), behind, said, cut_off)

    def stop(self) -> None:
        with suppress(Failure), transaction(news=self.role == "news") as connection:
            stop(connection, self.role, _instance())


def _instance() -> str:
    return f"{socket.gethostname()}/{os.getpid()}"
