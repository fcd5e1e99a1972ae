"""Imports an export through the queue (R9), and follows what the workers make of it."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from admin.actions import audit
from admin.actions.audit import Actor
from db import entries
from db.bulk import now
from db.engine import transaction
from db.reports.entries import ActionTally, count_unfinished_imports, import_results
from domain.entries import Arrival
from runtime.errors import Failure
from tasks import scheduling
from worker import queues


@dataclass
class Run:
    """One import or repair. Each entry's position starts with the run's id, so the run can find it."""

    source: Literal["import", "repair"]
    origin: str
    actor: Actor
    reason: str | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    began: datetime | None = None  # When it stored its first batch.
    stored: int = 0
    known: int = 0

    @property
    def prefix(self) -> str:
        return f"{self.source} {self.id}, "

    def store(self, arrivals: list[Arrival]) -> None:
        """Queue a batch for the workers. The first batch also writes the run's audit entry."""
        # Store an item with a bad field too, since any access that it removes must go. Skip an
        # unreadable item: the export keeps it, so a dead letter would add nothing.
        usable = [
            Arrival(each.record, replace(each.entry, position=self.prefix + each.entry.position))
            for each in arrivals
            if each.event.is_readable
        ]
        with transaction() as connection:
            if self.began is None:
                self.began = now(connection)
                details = {"run": self.id, "origin": self.origin}
                audit.record(connection, self.actor, self.source, self.reason, **details)
            stored, known = entries.add_unless_known(connection, usable)
        queues.send_sync([each.event.aggregate for each in stored], urgent=False)
        self.stored += len(stored)
        self.known += len(known)

    def wait(self, patience: float, on_progress: Callable[[int], None]) -> list[ActionTally]:
        """Wait until the workers have tried every item, and return the results.

        Items that wait for an absent company count as tried. Fail after `patience` seconds without progress.
        """
        before, deadline = None, 0.0
        while self.began is not None:
            if not (left := _count_unfinished()):
                with transaction() as connection:
                    return import_results(connection, self.began, self.prefix)
            if left != before:
                before, deadline = left, time.monotonic() + patience
                on_progress(left)
            elif time.monotonic() > deadline:
                raise Failure(
                    f"no worker has taken any of the {left} stored items for {patience:g} s: "
                    "they will apply once `talent-sync worker` and `talent-sync beat` run"
                )
            time.sleep(0.2 + left / 200_000)  # Counting many rows must not slow the workers.
        return []


def _count_unfinished() -> int:
    """Count the imported entries that workers can try now.

    A task wakes dependent entries only after its commit, so wake them here before returning zero.
    """
    with transaction() as connection:
        if left := count_unfinished_imports(connection):
            return left
    scheduling.wake_all_that_are_over()
    with transaction() as connection:
        return count_unfinished_imports(connection)
