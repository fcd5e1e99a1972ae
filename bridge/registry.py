"""Decodes Avro and Protobuf records into JSON, with the writer's schema from Talent's registry."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import msgspec
from cachetools import LRUCache
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from msgspec.structs import replace

from domain.records import SIZE_LIMIT, Record
from domain.wire import avro, protobuf
from domain.wire.spelling import Decoder
from runtime.errors import Outage, WrongCall
from runtime.settings import PREFIX

Answer = TypeVar("Answer")

# After MISSES unknown ids within MISS_SECONDS, only an id near a known one is looked up.
MISSES, MISS_SECONDS = 10, 10
_NEAR = 20  # Ids are given out in order, so a new one is likely to be this close to a known one.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 5, 3_600
# No such subject, version or schema. Other 404s mean a wrong URL.
_NOT_FOUND = (40401, 40402, 40403)
_DEFAULTS = {"timeout": 5, "max.retries": 0}  # By default the client waits for ever.
_FORMATS = {"AVRO": avro.decoder, "PROTOBUF": protobuf.decoder}


class _NotFound(Exception):
    """Raised when the registry answers that it has no such schema."""


class Registry:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        try:
            self.client = SchemaRegistryClient({**_DEFAULTS, **options, "url": url})
        except (ValueError, TypeError, OSError) as error:
            raise WrongCall(f"{PREFIX}SCHEMA_REGISTRY_OPTIONS is wrong: {error}") from None
        self.known: dict[int, Decoder | str] = {}  # A string says why the schema is unusable.
        # For each unknown id: when it may be looked up again, and the length of the last pause.
        self.unknown: LRUCache[int, tuple[float, float]] = LRUCache(10_000)
        self.misses = deque([float("-inf")] * MISSES, MISSES)

    def decoded(self, record: Record, misses: int = MISSES) -> Record:
        """Return the record with its JSON, or with the reason why it has none. Raise only in an outage."""
        schema_id = record.schema_id
        assert record.value and schema_id is not None
        decoder = self.known.get(schema_id) or self._look_up(schema_id, misses)
        if isinstance(decoder, str):
            return replace(record, problem=f"schema id {schema_id} {decoder}")
        try:
            name, document = decoder(record.value[5:])
            decoded = msgspec.json.encode(document)
        except Exception as error:  # Wrong bytes fail in many ways, and the text may quote them.
            problem = f"the record does not fit schema id {schema_id} ({type(error).__name__})"
            return replace(record, problem=problem)
        return replace(record, decoded=decoded[: SIZE_LIMIT + 1], schema_name=name, problem=None)

    def check(self) -> None:
        """Raise an Outage unless the registry answers and accepts our credentials."""
        with suppress(_NotFound):
            self._call(partial(self.client.get_schema, 1))

    def _look_up(self, schema_id: int, misses: int) -> Decoder | str:
        """Fetch a schema and return its decoder, or the reason why there is none.

        Lookups of unknown ids are limited, so that a run of garbage records cannot flood the
        registry.
        """
        now, absent = time.monotonic(), "is not in the schema registry"
        until, pause = self.unknown.get(schema_id, (0, _FIRST_PAUSE_SECONDS / 2))
        if now < until or not 0 < schema_id < 2**31:
            return absent
        is_likely = any(abs(schema_id - each) <= _NEAR for each in (0, *self.known))
        if not is_likely and now - self.misses[-misses] < MISS_SECONDS:
            return "was not looked up in the schema registry, among so many unknown ids"
        try:
            schema = self._call(partial(self.client.get_schema, schema_id, fmt="serialized"))
            referred = self._fetch_references(schema, {})
        except _NotFound:
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)
            self.unknown[schema_id] = now + pause, pause
            self.misses.append(now)
            return absent
        self.known[schema_id] = _build_decoder(schema, referred)
        return self.known[schema_id]

    def _fetch_references(self, schema: Schema, found: dict[str, str]) -> dict[str, str]:
        """Add the schemas that `schema` refers to into `found`, by name, with dependencies first."""
        for each in schema.references or ():
            if each.name and each.subject and each.version and each.name not in found:
                fetch = partial(self.client.get_version, each.subject, each.version)
                other = self._call(partial(fetch, deleted=True, fmt="serialized")).schema
                self._fetch_references(other, found)[each.name] = other.schema_str or ""
        return found

    def _call(self, request: Callable[[], Answer]) -> Answer:
        """Call the registry. Never pass on its error text, which may quote the URL or a credential."""
        try:
            return request()
        except SchemaRegistryError as error:
            if error.error_code in _NOT_FOUND:
                raise _NotFound from None
            refused = error.http_status_code in (401, 403)
            what = "refused the credentials" if refused else "is unavailable"
            raise Outage(f"the schema registry {what} (HTTP {error.http_status_code})") from None
        except Exception as error:
            raise Outage(f"the schema registry is unavailable ({type(error).__name__})") from None


def _build_decoder(schema: Schema, referred: dict[str, str]) -> Decoder | str:
    """Return a decoder for the schema, or the reason why the schema cannot be used."""
    if (build := _FORMATS.get(schema.schema_type or "AVRO")) is None:
        return "is neither Avro nor Protobuf, and the record is not a JSON object"
    try:
        return build(schema.schema_str or "", referred)
    except Exception as error:
        return f"has a schema that cannot be read ({type(error).__name__})"
