"""Reads an export of Talent's snapshots in batches, whether it comes from a file or from the API."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bridge import intake
from db.bulk import BATCH_BYTES
from domain.inbox import Arrival
from domain.records import Record
from runtime.errors import Failure
from runtime.settings import Reading

BATCH_SIZE = 2_000


@dataclass(frozen=True)
class Export:
    name: str
    records: Iterable[Record]
    settings: Reading

    def batches(self) -> Iterator[list[Arrival]]:
        """Yield the records in batches. If the source fails, yield what it gave before raising."""
        batch: list[Record] = []
        size, failure = 0, None
        try:
            for record in self.records:
                batch.append(record)
                size += len(record.value or b"")
                if len(batch) == BATCH_SIZE or size >= BATCH_BYTES:
                    full, batch, size = batch, [], 0
                    yield intake.read(full, self.settings, "import")
        except Failure as error:
            failure = error
        if batch:
            yield intake.read(batch, self.settings, "import")
        if failure:
            raise failure
