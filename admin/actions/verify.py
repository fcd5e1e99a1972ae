"""Compares PIN with an export, and repairs through the ordinary rules."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import Connection

from admin.actions.importing import Run
from admin.actions.seen import Item, Seen
from bridge import intake
from db import aggregates, entities, verifications
from db.bulk import now
from db.engine import transaction
from db.reports import comparison
from domain.drift import drift, repair_losses
from domain.entries import Arrival
from domain.events import AGGREGATE_TYPES, NIL, AggregateType
from domain.records import Record
from domain.status import AggregateState
from runtime.settings import Reading

IDS_AT_ONCE = 10_000


class Comparison:
    def __init__(
        self, seen: Seen, repairable: bool, only: Collection[UUID], began: datetime | None
    ) -> None:
        """`began` is given if the items are Talent's present word, as its API's are."""
        self.seen, self.repairable, self.only, self.began = seen, repairable, only, began
        self.found: Counter[str] = Counter()

    def add(self, batch: Sequence[Arrival]) -> None:
        # A row and its state must be of one moment, whatever the workers commit meanwhile.
        with transaction(one_snapshot=True) as connection:
            for kind in AGGREGATE_TYPES:
                if arrivals := [each for each in batch if each.event.aggregate_type == kind]:
                    self.seen.add(self._judged(connection, kind, arrivals))

    def _judged(
        self, connection: Connection, kind: AggregateType, arrivals: list[Arrival]
    ) -> Iterator[Item]:
        ids = {each.event.aggregate_id for each in arrivals}
        rows = entities.of_type(kind).read(connection, ids)
        states = aggregates.read(connection, kind, ids)
        settled = comparison.settled_before(connection, kind, ids, self.began) if self.began else ()
        for each in arrivals:
            key, event = each.event.aggregate_id, each.event
            row, known = rows.get(key), states.get(key, AggregateState())
            found = drift(event, row, known, key in settled) if event.is_readable else None
            if found is None:
                yield Item(kind, key)
                continue
            pin_version = row.replica_version if row else None
            item = Item(kind, key, found.kind, event.version, pin_version, " ".join(found.fields))
            if self.repairable and found.kind != "ahead":
                loses = bool(repair_losses(event, row, known))
                item = item._replace(loses_access=loses, record=each.record.pack())
            yield item

    def people_losing_access(self) -> int:
        """By a repair: themselves, or through their company."""
        users, companies = self.seen.losing_access("User"), self.seen.losing_access("Tenant")
        with transaction(scans=True) as connection:
            return comparison.usable_users(connection, users, companies)

    def findings(self) -> Iterator[dict[str, Any]]:
        """Call it once the export has ended."""
        for kind in AGGREGATE_TYPES:
            self._note_the_absent(kind)
        for each in self.seen.findings():
            self.found[each["drift"]] += 1
            yield each
        if not self.only:
            with transaction() as connection:
                verifications.add(connection, self.found)

    def _note_the_absent(self, kind: AggregateType) -> None:
        after = NIL
        while True:
            with transaction() as connection:
                live = comparison.live_replicas(connection, kind, self.only, after, IDS_AT_ONCE)
            if not live:
                return
            absent = [key for key in live if not self.seen.has(kind, key)]
            self.seen.add(Item(kind, key, "absent", pin_version=live[key]) for key in absent)
            after = next(reversed(live))

    def repair(self, run: Run, settings: Reading) -> None:
        """An item keeps its EventId, so it replaces its own dead letter and never adds a second."""
        read = intake.reader(settings)
        for page in self.seen.records():
            run.store([read(Record.unpack(each), "import", "correction") for each in page])


@contextmanager
def comparing(repairable: bool, only: Collection[UUID], live: bool) -> Iterator[Comparison]:
    with transaction() as connection:
        began = now(connection)
    with closing(Seen()) as seen:
        yield Comparison(seen, repairable, only, began if live else None)
