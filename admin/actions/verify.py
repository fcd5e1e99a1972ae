"""Compares PIN with an export, and repairs through the ordinary rules."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, get_args

from sqlalchemy import Connection, Row

from admin.actions.importing import Run, is_usable
from bridge import intake
from db import aggregates, entities
from db.engine import own_connection, transaction
from db.reports import comparison
from db.reports.comparison import Seen
from domain.drift import drift
from domain.events import AggregateType
from domain.inbox import Arrival
from domain.records import Record
from domain.status import StatusVersions
from runtime.settings import Reading


class Comparison:
    def __init__(self, connection: Connection, repairable: bool) -> None:
        self.connection, self.repairable = connection, repairable

    def add(self, batch: Sequence[Arrival]) -> None:
        with transaction(self.connection):
            for kind in get_args(AggregateType):
                if arrivals := [each for each in batch if each.event.aggregate_type == kind]:
                    comparison.note(self.connection, list(self._judged(kind, arrivals)))

    def _judged(self, kind: AggregateType, arrivals: list[Arrival]) -> Iterator[Seen]:
        ids = {each.event.aggregate_id for each in arrivals}
        rows = entities.of_type(kind).read(self.connection, ids)
        versions = aggregates.read(self.connection, kind, ids)
        for each in arrivals:
            key, event = each.event.aggregate_id, each.event
            row = rows.get(key)
            if is_usable(event) and (
                found := drift(event, row, versions.get(key, StatusVersions()))
            ):
                version = row.replica_version if row else None
                record = each.record.pack() if self.repairable else None
                yield Seen(kind, key, found.kind, event.version, version, found.fields, record)
            else:
                yield Seen(kind, key)

    def findings(self) -> Iterator[dict[str, Any]]:
        """One for each aggregate: that of its newest item. Call it once the export has ended."""
        with transaction(self.connection, scans=True):
            comparison.note_the_absent(self.connection)
        for page in self._pages(comparison.FINDINGS):
            yield from (row._asdict() for row in page)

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
def comparing(repairable: bool) -> Iterator[Comparison]:
    # A row and its versions must be of one moment, whatever the workers commit meanwhile.
    with own_connection("REPEATABLE READ") as connection:
        with transaction(connection):
            comparison.begin(connection)
        yield Comparison(connection, repairable)
