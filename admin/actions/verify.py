"""Compares PIN with an export, and repairs through the ordinary rules."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, get_args
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import Connection, Row

from admin.actions.importing import Run, is_usable
from bridge import intake
from db import aggregates, entities, verifications
from db.engine import own_connection, transaction
from db.reports import comparison
from db.reports.comparison import Seen
from domain.drift import drift, repair_losses
from domain.events import AggregateType
from domain.inbox import Arrival
from domain.records import Record
from domain.status import StatusVersions
from runtime.settings import Reading


class Comparison:
    def __init__(
        self,
        connection: Connection,
        repairable: bool,
        only: Collection[UUID],
        began: datetime | None,
    ) -> None:
        """`began` is given if the items are Talent's present word, as its API's are."""
        self.connection, self.repairable, self.only, self.began = (
            connection,
            repairable,
            only,
            began,
        )
        self.found: Counter[str] = Counter()

    def add(self, batch: Sequence[Arrival]) -> None:
        with transaction(self.connection):
            for kind in get_args(AggregateType):
                if arrivals := [each for each in batch if each.event.aggregate_type == kind]:
                    comparison.note(self.connection, list(self._judged(kind, arrivals)))

    def _judged(self, kind: AggregateType, arrivals: list[Arrival]) -> Iterator[Seen]:
        ids = {each.event.aggregate_id for each in arrivals}
        rows = entities.of_type(kind).read(self.connection, ids)
        versions = aggregates.read(self.connection, kind, ids)
        settled = (
            comparison.settled_before(self.connection, kind, ids, self.began) if self.began else ()
        )
        for each in arrivals:
            key, event = each.event.aggregate_id, each.event
            row, known = rows.get(key), versions.get(key, StatusVersions())
            found = drift(event, row, known, key in settled) if is_usable(event) else None
            if found is None:
                yield Seen(kind, key)
                continue
            seen = Seen(
                kind,
                key,
                found.kind,
                event.version,
                row.replica_version if row else None,
                found.fields,
            )
            if self.repairable and found.kind != "ahead":
                seen = replace(
                    seen, losses=repair_losses(event, row, known), record=each.record.pack()
                )
            yield seen

    def people_losing_access(self) -> int:
        with transaction(self.connection, scans=True):
            return comparison.people_losing_access(self.connection)

    def findings(self) -> Iterator[dict[str, Any]]:
        """One for each aggregate: that of its newest item. Call it once the export has ended."""
        with transaction(self.connection, scans=True):
            comparison.note_the_absent(self.connection, self.only)
        for page in self._pages(comparison.FINDINGS):
            self.found.update(row.drift for row in page)
            yield from (row._asdict() for row in page)
        if not self.only:
            with transaction() as connection:
                verifications.add(connection, self.found)

    def repair(self, run: Run, settings: Reading) -> None:
        """An item keeps its EventId, so it replaces its own dead letter and never adds a second."""
        for page in self._pages(comparison.REPAIRS):
            run.store(intake.read((Record.unpack(row.record) for row in page), settings, "repair"))

    def _pages(self, query: str) -> Iterator[Sequence[Row[Any]]]:
        with transaction(self.connection, scans=True):
            comparison.open_listing(self.connection, query)
        while True:
            with transaction(self.connection, scans=True):
                page = comparison.next_page(self.connection)
            if not page:
                return
            yield page


@contextmanager
def comparing(repairable: bool, only: Collection[UUID], live: bool) -> Iterator[Comparison]:
    # A row and its versions must be of one moment, whatever the workers commit meanwhile.
    with own_connection("REPEATABLE READ") as connection:
        with transaction(connection):
            began = comparison.begin(connection)
        yield Comparison(connection, repairable, only, began if live else None)
