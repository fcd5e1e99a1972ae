"""Keeps an export and what `verify` finds in it in a temporary SQLite file, which goes with the process.

A million items would not fit in memory, and a temporary table would not survive a pooler.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from uuid import UUID

from msgspec import Struct, json

from bridge.imports.export import BATCH_SIZE
from db.bulk import BATCH_BYTES
from domain.changes import Effect
from domain.drift import DriftKind
from domain.entries import Arrival, Entry
from domain.events import AggregateType, Event

RECORDS_AT_ONCE = 100


class Item(Struct, frozen=True, gc=False, array_like=True):
    number: int  # Its place in the export.
    timestamp: int
    event: Event

    @property
    def as_repair(self) -> Entry:
        return Entry(self.event, self.event.id, "", self.timestamp, "import", "correction")


class Difference(Struct, gc=False):
    """Says how one aggregate differs, as its newest differing item shows, and what a repair would do."""

    drift: DriftKind
    aggregate_type: AggregateType
    external_id: UUID
    talent_version: int | None = None
    pin_version: int | None = None
    fields: tuple[str, ...] = ()
    effects: tuple[Effect, ...] = ()
    adopted_block: bool = False  # It stays blocked only because `migrate` found it so.


_ITEMS, _DIFFERENCE = json.Decoder(list[Item]), json.Decoder(Difference)


class ExportStore:
    def __init__(self) -> None:
        self._file, self._count = sqlite3.connect(""), 0
        self._file.executescript("""
            PRAGMA cache_size = -16000;  -- In KiB.
            CREATE TABLE items (number INTEGER PRIMARY KEY, kind, id, phone, item, record);
            CREATE TABLE differences (kind, id, difference);
            CREATE TABLE repairs (number);
        """)

    def close(self) -> None:
        self._file.close()

    def add(self, batch: Sequence[Arrival], keep_records: bool) -> None:
        rows = []
        for number, each in enumerate(batch, self._count):
            event = each.entry.event
            item = Item(number, each.entry.timestamp, event)
            text = json.encode(item) if event.is_readable else None
            phone = event.user and event.user.phone_number
            record = keep_records and each.record.pack()
            rows.append(
                (number, event.aggregate_type, event.aggregate_id.bytes, phone, text, record)
            )
        self._file.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?)", rows)
        self._count += len(batch)

    def pages(self, kind: AggregateType) -> Iterator[dict[UUID, list[Item]]]:
        """Yield the readable items by aggregate, in the order in which the export first names each."""
        self._file.execute("CREATE INDEX IF NOT EXISTS by_aggregate ON items (kind, id)")
        readable = "kind = :kind AND item IS NOT NULL"
        # Most aggregates have one item. Grouping only the others spares a sort of the whole export.
        query = f"""
            WITH repeated AS (
                SELECT id, min(number) AS start FROM items WHERE {readable} AND id IN (
                    SELECT id FROM items WHERE kind = :kind GROUP BY id HAVING count(*) > 1
                ) GROUP BY id
            )
            SELECT CAST('[' || CASE WHEN start IS NULL THEN item ELSE (
                SELECT group_concat(item) FROM items WHERE {readable} AND id = repeated.id
            ) END || ']' AS blob)
            FROM items NOT INDEXED LEFT JOIN repeated USING (id)
            WHERE {readable} AND number = coalesce(start, number) ORDER BY number
        """
        page, size = {}, 0
        for (text,) in self._file.execute(query, {"kind": kind}):
            items = _ITEMS.decode(text)
            page[items[0].event.aggregate_id], size = items, size + len(text)
            if len(page) == BATCH_SIZE or size >= BATCH_BYTES:
                yield page
                page, size = {}, 0
        if page:
            yield page

    @cached_property
    def shared_numbers(self) -> set[str]:
        """Return the phone numbers that the export gives to more than one user. Ask after the last `add`."""
        query = "SELECT phone FROM items WHERE phone IS NOT NULL GROUP BY phone HAVING min(id) < max(id)"
        return {phone for (phone,) in self._file.execute(query)}

    def lacks(self, kind: AggregateType, ids: Collection[bytes]) -> set[bytes]:
        """Return those of the aggregates that no item names, not even an unreadable one."""
        query = "SELECT id FROM items WHERE kind = ? AND id BETWEEN ? AND ?"
        rows = self._file.execute(query, (kind, min(ids), max(ids)))
        return set(ids) - {seen for (seen,) in rows}

    def add_differences(self, differences: Iterable[Difference]) -> None:
        statement = """
            INSERT INTO differences
            SELECT json_extract(value, '$.aggregate_type'), json_extract(value, '$.external_id'), value
            FROM json_each(?)
        """
        self._file.execute(statement, [json.encode(list(differences)).decode()])

    def differences(self) -> Iterator[Difference]:
        rows = self._file.execute("SELECT difference FROM differences ORDER BY kind, id")
        return (_DIFFERENCE.decode(difference) for (difference,) in rows)

    def add_repairs(self, items: Iterable[Item]) -> None:
        self._file.executemany("INSERT INTO repairs VALUES (?)", ((each.number,) for each in items))

    def repairs(self) -> Iterator[Sequence[bytes]]:
        """Yield the records to repair in batches, in the order in which they were previewed."""
        query = "SELECT record FROM repairs CROSS JOIN items USING (number) ORDER BY repairs.rowid"
        rows = self._file.execute(query)
        while page := rows.fetchmany(RECORDS_AT_ONCE):
            yield [record for (record,) in page]
