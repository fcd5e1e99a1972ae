"""Reads an export of Talent's snapshots in batches, whether it comes from a file or from the API."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from uuid import UUID

from bridge import intake
from db.bulk import BATCH_BYTES
from domain.entries import Arrival
from domain.events import Event
from domain.records import Record
from runtime.errors import Failure
from runtime.settings import Reading

BATCH_SIZE = 2_000


@dataclass(frozen=True)
class Export:
    name: str
    records: Iterable[Record]
    settings: Reading
    counts: Counter[str] = field(default_factory=Counter)  # The items so far, by `_category`.

    def batches(
        self, on_flaw: Callable[[Arrival], None], only: Collection[UUID] = ()
    ) -> Iterator[list[Arrival]]:
        """Yield the items in batches, or `only` those of some aggregates, and count them.

        If the source fails, yield what it gave before raising.
        """
        read, batch = intake.reader(self.settings), []
        size, failure = 0, None
        try:
            for record in self.records:
                item = read(record, "import", "ordinary")
                if only and item.event.aggregate_id not in only:
                    continue
                if item.event.flaw:
                    on_flaw(item)
                self.counts[_category(item.event)] += 1
                batch.append(item)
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


def _category(event: Event) -> str:
    if event.flaw:
        return "bad"
    if event.kind == "Ignored":
        return "ignored"
    return f"{event.aggregate_type.lower()}s" if event.is_snapshot else "status_events"
