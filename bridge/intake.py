"""The one way in, for Kafka, imports and replays: read, store, and after the commit enqueue."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from domain.inbox import Arrival, Entry, Source
from domain.records import Record
from domain.wire.reader import Reader
from runtime.settings import Reading, SchemaRegistry
from worker import queues

if TYPE_CHECKING:
    from bridge.registry import Registry


def read(records: Iterable[Record], settings: Reading, source: Source) -> list[Arrival]:
    reader = Reader(**settings.model_dump())
    return [Arrival(record, Entry(reader.read(record), source)) for record in map(decoded, records)]


def decoded(record: Record) -> Record:
    return own.decoded(record) if record.needs_schema and (own := registry()) else record


def registry() -> "Registry | None":
    settings = SchemaRegistry.load()
    url, options = settings.schema_registry_url, settings.schema_registry_options
    return _registry(url, tuple(options.items())) if url else None


@lru_cache(maxsize=1)
def _registry(url: str, options: tuple[tuple[str, object], ...]) -> "Registry":
    from bridge.registry import Registry  # Slow to import, and most deployments have no registry.

    return Registry(url, dict(options))


def enqueue(stored: Sequence[Arrival], batched: bool = True) -> None:
    """Call it after the commit, or a task could look too early."""
    urgent = any(each.entry.is_urgent for each in stored)
    queues.send_sync([each.event.aggregate for each in stored], urgent=urgent, batched=batched)
