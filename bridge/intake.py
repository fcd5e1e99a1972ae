"""Reads records into entries, for Kafka, imports and replays alike."""

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace
from sqlalchemy import Connection

from db import aggregates, entities, entries
from domain import keys
from domain.entries import Arrival, Authority, Origin, new_entry
from domain.events import AggregateType, Mismatch
from domain.records import Record
from domain.wire import guesses
from domain.wire.reader import Reader
from domain.wire.spelling import WrongMapping
from runtime.errors import WrongCall
from runtime.logs import log
from runtime.settings import PREFIX, Reading, SchemaRegistry

if TYPE_CHECKING:
    from bridge.registry import Registry

_readers: dict[str, Reader] = {}  # By their settings, because the bridge asks once for each batch.


def reader(settings: Reading) -> Callable[[Record, Origin, Authority], Arrival]:
    """Return a function that reads one record under these settings."""
    read_event = event_reader(settings).read

    def read(record: Record, origin: Origin, authority: Authority) -> Arrival:
        event = read_event(record := decoded(record))
        if event.mismatch:
            _warn_of_renaming(event.aggregate_type, event.mismatch)
        return Arrival(record, new_entry(record, event, origin, authority))

    return read


@lru_cache(maxsize=256)
def _warn_of_renaming(kind: AggregateType, mismatch: Mismatch) -> None:
    """Log once what `unknown_fields` cannot refuse: a field that has had another name from the start."""
    for field, path in guesses.renamed(kind, mismatch).items():
        log.warning("a field seems renamed: set FIELDS or IGNORED_FIELDS", field=field, member=path)


def event_reader(settings: Reading) -> Reader:
    """Return the reader for these settings. Raise a WrongCall that names a wrong mapping."""
    if (key := settings.model_dump_json()) not in _readers:
        try:
            _readers[key] = Reader(**settings.model_dump())
        except WrongMapping as wrong:
            raise WrongCall(f"{PREFIX}{wrong}") from None
    return _readers[key]


def with_keys_settled(connection: Connection, arrivals: list[Arrival]) -> list[Arrival]:
    """Where only a 16-byte key names the aggregate, use its other byte order if PIN has seen that id."""
    doubtful = {
        index: (each.event.aggregate_type, ids[1])
        for index, each in enumerate(arrivals)
        if each.entry.event.by_key and len(ids := keys.ids_in(each.record.key)) > 1
    }
    if not doubtful:
        return arrivals
    others = {key for _, key in doubtful.values()}
    # Look in the order in which an event travels, so that none can slip past.
    seen = {each.event.aggregate_id for each in arrivals}
    seen.update(entries.awaiting_a_task(connection, others))
    for kind in {kind for kind, _ in doubtful.values()}:
        seen.update(aggregates.read(connection, kind, others))
        seen.update(entities.of_type(kind).read(connection, others))
    settled = list(arrivals)
    for index, (_, key) in doubtful.items():
        if key in seen:
            each = arrivals[index]
            event = replace(each.event, aggregate_id=key)
            settled[index] = Arrival(each.record, replace(each.entry, event=event))
    return settled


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
