"""Compares PIN with an export, and repairs the differences through the ordinary rules."""

import sqlite3
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import Connection

from admin.actions.importing import Run
from bridge import intake
from db import aggregates, entities, verifications
from db.bulk import now
from db.engine import transaction
from domain.drift import DriftKind, drift, repair_losses
from domain.entries import Arrival
from domain.events import AGGREGATE_TYPES, NIL, AggregateType
from domain.records import Record
from domain.status import AggregateState
from runtime.settings import Reading

RECORDS_AT_ONCE = 100
IDS_AT_ONCE = 10_000


class Item(NamedTuple):
    """One compared item of an export. Only an item that differs fills more than the first two fields."""

    aggregate_type: AggregateType
    external_id: UUID
    drift: DriftKind | None = None
    talent_version: int | None = None
    pin_version: int | None = None
    fields: str = ""  # The names of the fields that differ, separated by spaces.
    loses_access: bool = False  # A repair would take access away.
    record: bytes | None = None  # Kept only for a repair.


class ItemStore:
    """Keeps the compared items in a temporary SQLite file, which disappears with the process.

    A million items would not fit in memory, and a temporary table would not survive a pooler.
    """

    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.execute(f"CREATE TABLE items ({', '.join(Item._fields)})")
        self._file.execute("CREATE INDEX i ON items (aggregate_type, external_id, talent_version)")

    def close(self) -> None:
        self._file.close()

    def add(self, items: Iterable[Item]) -> None:
        rows = ((kind, key.bytes, *rest) for kind, key, *rest in items)
        self._file.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def has(self, kind: AggregateType, key: UUID) -> bool:
        query = "SELECT 1 FROM items WHERE aggregate_type = ? AND external_id = ?"
        return self._file.execute(query, (kind, key.bytes)).fetchone() is not None

    def findings(self) -> Iterator[dict[str, Any]]:
        """Yield one finding for each aggregate that differs, taken from its newest item."""
        # SQLite takes the other columns from the row that has the maximum.
        query = """
            SELECT drift, aggregate_type, external_id, max(talent_version), pin_version, fields
            FROM items WHERE drift IS NOT NULL GROUP BY aggregate_type, external_id ORDER BY 2, 3
        """
        for found, kind, key, talent_version, pin_version, fields in self._file.execute(query):
            yield {
                "drift": found,
                "aggregate_type": kind,
                "external_id": str(UUID(bytes=key)),
                "talent_version": talent_version,
                "pin_version": pin_version,
                "fields": fields.split(),
            }

    def losing_access(self, kind: AggregateType) -> set[UUID]:
        query = "SELECT external_id FROM items WHERE aggregate_type = ? AND loses_access"
        return {UUID(bytes=key) for (key,) in self._file.execute(query, (kind,))}

    def records(self) -> Iterator[Sequence[bytes]]:
        """Yield the records to repair in batches, tenants first."""
        rows = self._file.execute("""
            SELECT record FROM items WHERE record IS NOT NULL
            ORDER BY aggregate_type, external_id, talent_version
        """)
        while page := rows.fetchmany(RECORDS_AT_ONCE):
            yield [record for (record,) in page]


class Comparison:
    """One run of `verify`. `began` is set when the items are Talent's current state, from its API."""

    def __init__(
        self, items: ItemStore, repairable: bool, only: Collection[UUID], began: datetime | None
    ) -> None:
        self.items, self.repairable, self.only, self.began = items, repairable, only, began
        self.found: Counter[str] = Counter()

    def add(self, batch: Sequence[Arrival]) -> None:
        # Read each row and its state from one snapshot, since workers commit meanwhile.
        with transaction(one_snapshot=True) as connection:
            for kind in AGGREGATE_TYPES:
                if arrivals := [each for each in batch if each.event.aggregate_type == kind]:
                    self.items.add(self._compare(connection, kind, arrivals))

    def _compare(
        self, connection: Connection, kind: AggregateType, arrivals: list[Arrival]
    ) -> Iterator[Item]:
        ids = {each.event.aggregate_id for each in arrivals}
        rows = entities.of_type(kind).read(connection, ids)
        states = aggregates.read(connection, kind, ids)
        began = self.began
        settled = verifications.unchanged_since(connection, kind, ids, began) if began else ()
        for each in arrivals:
            key, event = each.event.aggregate_id, each.event
            row, state = rows.get(key), states.get(key, AggregateState())
            found = drift(event, row, state, key in settled) if event.is_readable else None
            if found is None:
                yield Item(kind, key)
                continue
            pin_version = row.replica_version if row else None
            item = Item(kind, key, found.kind, event.version, pin_version, " ".join(found.fields))
            if self.repairable and found.kind != "ahead":
                loses = bool(repair_losses(event, row, state))
                item = item._replace(loses_access=loses, record=each.record.pack())
            yield item

    def people_losing_access(self) -> int:
        """Count the users whom a repair would lock out, directly or through their company."""
        users, companies = self.items.losing_access("User"), self.items.losing_access("Tenant")
        with transaction(scans=True) as connection:
            return verifications.count_usable_users(connection, users, companies)

    def findings(self) -> Iterator[dict[str, Any]]:
        """Yield the differences, and record the run if it covered everyone. Call after the last `add`."""
        for kind in AGGREGATE_TYPES:
            self._add_absent(kind)
        for each in self.items.findings():
            self.found[each["drift"]] += 1
            yield each
        if not self.only:
            with transaction() as connection:
                verifications.add(connection, self.found)

    def _add_absent(self, kind: AggregateType) -> None:
        """Add a finding for each live replica that the export does not have."""
        after = NIL
        while True:
            with transaction() as connection:
                live = verifications.live_replicas(connection, kind, self.only, after, IDS_AT_ONCE)
            if not live:
                return
            absent = [key for key in live if not self.items.has(kind, key)]
            self.items.add(Item(kind, key, "absent", pin_version=live[key]) for key in absent)
            after = next(reversed(live))

    def repair(self, run: Run, settings: Reading) -> None:
        """Queue the items that differ. Each keeps its EventId, so it replaces its own dead letter."""
        read = intake.reader(settings)
        for page in self.items.records():
            run.store([read(Record.unpack(each), "import", "correction") for each in page])


@contextmanager
def comparing(repairable: bool, only: Collection[UUID], live: bool) -> Iterator[Comparison]:
    with transaction() as connection:
        began = now(connection)
    with closing(ItemStore()) as items:
        yield Comparison(items, repairable, only, began if live else None)
