"""Reads records into entries, for Kafka, imports and replays alike, and sends their tasks."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from domain.entries import Arrival, Authority, Origin, new_entry
from domain.records import Record
from domain.wire.reader import Reader
from runtime.settings import Reading, SchemaRegistry
from worker import queues

if TYPE_CHECKING:
    from bridge.registry import Registry


def reader(settings: Reading) -> Callable[[Record, Origin, Authority], Arrival]:
    """Return a function that reads one record under these settings."""
    read_event = Reader(**settings.model_dump()).read

    def read(record: Record, origin: Origin, authority: Authority) -> Arrival:
        record = decoded(record)
        return Arrival(record, new_entry(record, read_event(record), origin, authority))

    return read


def decoded(record: Record) -> Record:
    """Return the record with its JSON added, if it is Avro or Protobuf and a registry is set."""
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
    """Send the tasks for stored entries. Call this after the commit, or a task could look too early."""
    urgent = any(each.entry.is_urgent for each in stored)
    queues.send_sync([each.event.aggregate for each in stored], urgent=urgent, batched=batched)
