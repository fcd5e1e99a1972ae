"""Compares PIN with an export, and repairs through the ordinary rules."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, get_args
from uuid import uuid4

from msgspec.structs import replace
from sqlalchemy import Connection, Row

from admin.actions.importing import Run, is_usable
from bridge import intake
from db.common.engine import engine
from db.common.rows import prefer_indexes
from db.sync import aggregates, comparison
from db.sync.comparison import Seen
from db.sync.intake import Arrival, unpack
from domain.drift import drift
from domain.events import AggregateType
from domain.status import Marks


class Comparison:
    def __init__(self, connection: Connection, repairable: bool) -> None:
        self.connection, self.repairable = connection, repairable

    def add(self, batch: Sequence[Arrival]) -> None:
        with self.connection.begin():
            prefer_indexes(self.connection)
            for kind in get_args(AggregateType):
                if arrivals := [each for each in batch if each.aggregate_type == kind]:
                    comparison.note(self.connection, list(self._judged(kind, arrivals)))

    def _judged(self, kind: AggregateType, arrivals: list[Arrival]) -> Iterator[Seen]:
        ids = {each.aggregate_id for each in arrivals}
        rows = comparison.rows(self.connection, kind, ids)
        marks = aggregates.marks(self.connection, kind, ids)
        for each in arrivals:
            key, event = each.aggregate_id, each.event
            row = rows.get(key)
            if is_usable(event) and (found := drift(event, row, marks.get(key, Marks()))):
                version = row.replica_version if row else None
                record = each.record if self.repairable else None
                yield Seen(kind, key, found.kind, event.version, version, found.fields, record)
            else:
                yield Seen(kind, key)

    def findings(self) -> Iterator[dict[str, Any]]:
        """One for each aggregate: that of its newest item. Call it once the export has ended."""
        with self.connection.begin():
            comparison.note_the_absent(self.connection)
        for page in self._pages(comparison.FINDINGS):
            yield from (row._asdict() for row in page)

    def repair(self, run: Run) -> None:
        """Each item takes a new key, or R1 would drop one that has been in the inbox before.

        It keeps its EventId, so it replaces its own dead letter and never adds a second.
        """
        for page in self._pages(comparison.REPAIRS):
            arrivals = intake.read(unpack(row.record) for row in page)
            run.store([replace(each, key=uuid4()) for each in arrivals])

    def _pages(self, query: str) -> Iterator[Sequence[Row[Any]]]:
        with self.connection.begin():
            comparison.open_listing(self.connection, query)
        while True:
            with self.connection.begin():
                page = comparison.next_page(self.connection)
            if not page:
                return
            yield page


@contextmanager
def comparing(repairable: bool) -> Iterator[Comparison]:
    # A row and its marks must be of one moment, whatever the workers commit meanwhile.
    with engine().connect().execution_options(isolation_level="REPEATABLE READ") as connection:
        connection.detach()  # So it is really closed, and its temporary table goes with it.
        with connection.begin():
            comparison.begin(connection)
        yield Comparison(connection, repairable)
