"""What `verify` has seen of an export, in a nameless SQLite file that goes with the process.

A million items would not fit in memory, and a temporary table would not survive a pooler.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from domain.drift import DriftKind
from domain.events import AggregateType

PAGE_SIZE = 100


class Item(NamedTuple):
    """All but its first two fields are for those that drifted."""

    aggregate_type: AggregateType
    external_id: UUID
    drift: DriftKind | None = None
    talent_version: int | None = None
    pin_version: int | None = None
    fields: str = ""  # With spaces between them.
    loses_access: bool = False  # By a repair.
    record: bytes | None = None  # Kept only for a repair.


class Seen:
    def __init__(self) -> None:
        self._file = sqlite3.connect("")
        self._file.execute(f"CREATE TABLE seen ({', '.join(Item._fields)})")
        self._file.execute("CREATE INDEX ids ON seen (aggregate_type, external_id, talent_version)")

    def close(self) -> None:
        self._file.close()

    def add(self, items: Iterable[Item]) -> None:
        rows = ((kind, key.bytes, *rest) for kind, key, *rest in items)
        self._file.executemany("INSERT INTO seen VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def has(self, kind: AggregateType, key: UUID) -> bool:
        query = "SELECT 1 FROM seen WHERE aggregate_type = ? AND external_id = ?"
        return self._file.execute(query, (kind, key.bytes)).fetchone() is not None

    def findings(self) -> Iterator[dict[str, Any]]:
        """One for each aggregate that drifted: that of its newest item."""
        # SQLite takes the other columns from the row that has the maximum.
        query = """
            SELECT drift, aggregate_type, external_id, max(talent_version), pin_version, fields
            FROM seen WHERE drift IS NOT NULL GROUP BY aggregate_type, external_id ORDER BY 2, 3
        """
        for drift, kind, key, talent_version, pin_version, fields in self._file.execute(query):
            yield {
                "drift": drift,
                "aggregate_type": kind,
                "external_id": str(UUID(bytes=key)),
                "talent_version": talent_version,
                "pin_version": pin_version,
                "fields": fields.split(),
            }

    def losing_access(self, kind: AggregateType) -> set[UUID]:
        query = "SELECT external_id FROM seen WHERE aggregate_type = ? AND loses_access"
        return {UUID(bytes=key) for (key,) in self._file.execute(query, (kind,))}

    def records(self) -> Iterator[Sequence[bytes]]:
        """In pages, with tenants first."""
        rows = self._file.execute("""
            SELECT record FROM seen WHERE record IS NOT NULL
            ORDER BY aggregate_type, external_id, talent_version
        """)
        while page := rows.fetchmany(PAGE_SIZE):
            yield [record for (record,) in page]
