"""The one way in, for Kafka, imports and replays: read, store, and after the commit enqueue."""

from collections.abc import Iterable, Sequence

from domain.inbox import Arrival, Entry, Source
from domain.records import Record
from domain.wire.reader import Reader
from runtime.settings import Reading
from worker import queues


def read(records: Iterable[Record], settings: Reading, source: Source) -> list[Arrival]:
    reader = Reader(**settings.model_dump())
    return [Arrival(record, Entry(reader.read(record), source)) for record in records]


def enqueue(stored: Sequence[Arrival], batched: bool = True) -> None:
    """Call it after the commit, or a task could look too early."""
    urgent = any(each.entry.is_urgent for each in stored)
    queues.send_sync([each.event.aggregate for each in stored], urgent=urgent, batched=batched)
