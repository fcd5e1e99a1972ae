"""Reads an export of Talent's snapshots in batches, whether it comes from a file or from the API."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bridge import intake
from db.bulk import BATCH_BYTES
from domain.entries import Arrival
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
        read, batch = intake.reader(self.settings), []
        size, failure = 0, None
        try:
            for record in self.records:
                batch.append(read(record, "import", "ordinary"))
                size += len(record.value or b"")
                if len(batch) == BATCH_SIZE or size >= BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
        except Failure as error:
            failure = error
        if batch:
            yield batch
        if failure:
            raise failure
