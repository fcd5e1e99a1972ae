"""An export of Talent's, from a file or from its API, read a batch at a time."""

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
        """If the source breaks off, all that came before is given first."""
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
