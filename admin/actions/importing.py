"""Imports an export through the inbox (R9), and follows what the workers make of it."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Literal
from uuid import UUID

from admin.actions import audit
from admin.actions.audit import Actor
from bridge import intake
from bridge.imports.export import Export
from db import inbox
from db.engine import transaction
from db.reports import imports
from domain.events import Event
from domain.inbox import Arrival
from runtime.errors import Failure
from tasks import scheduling

OnBadItem = Callable[[Arrival], None]


@dataclass
class Run:
    """One import or repair. Its id leads each position in the inbox, which is how it is followed."""

    source: Literal["import", "repair"]
    origin: str
    actor: Actor
    reason: str | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(4))
    after_id: int | None = None  # The inbox's last row before this run's first.
    stored: int = 0
    known: int = 0

    @property
    def prefix(self) -> str:
        return f"{self.source} {self.id}, "

    def store(self, arrivals: list[Arrival]) -> None:
        # One with a bad field is stored too: what it takes away must apply. An unreadable item is
        # not, since the export keeps it, and a dead letter would add nothing.
        usable = [each for each in arrivals if each.event.is_readable]
        with transaction() as connection:
            if self.after_id is None:
                self.after_id = imports.last_id(connection)
                details = {"run": self.id, "origin": self.origin}
                audit.record(connection, self.actor, self.source, self.reason, **details)
            stored, known = inbox.add(connection, usable, self.prefix)
        intake.enqueue(stored)
        self.stored += len(stored)
        self.known += len(known)

    def wait(
        self, patience: float, on_progress: Callable[[int], None]
    ) -> list[imports.ActionTally]:
        """Until the workers can do no more. What waits for an absent company is not waited for."""
        before, deadline = None, 0.0
        while self.after_id is not None:
            if not (left := _unfinished()):
                with transaction() as connection:
                    return imports.results(connection, self.after_id, self.prefix)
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


def _unfinished() -> int:
    """A task wakes others only after its commit, so before saying none, it wakes them itself."""
    with transaction() as connection:
        if left := imports.unfinished(connection):
            return left
    scheduling.wake_all_that_are_over()
    with transaction() as connection:
        return imports.unfinished(connection)


def tallied_batches(
    export: Export, counts: Counter[str], on_bad: OnBadItem, only: Collection[UUID] = ()
) -> Iterator[list[Arrival]]:
    for read in export.batches():
        batch = [each for each in read if not only or each.event.aggregate_id in only]
        for each in batch:
            counts[_kind(each.event)] += 1
            if each.event.flaw:
                on_bad(each)
        yield batch


def _kind(event: Event) -> str:
    if event.flaw:
        return "bad"
    if event.kind == "Ignored":
        return "ignored"
    return f"{event.aggregate_type.lower()}s" if event.is_snapshot else "status_events"
