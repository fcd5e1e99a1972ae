"""Decodes Avro and Protobuf records into JSON, with the writer's schema from Talent's registry."""

import re
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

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
# A schema's id and its topic's subject. Confluent numbers each context's schemas apart, and finds
# the context by the subject.
Key = tuple[int | UUID, str | None]

# After MISSES unknown ids within MISS_SECONDS, only an id near a known one is looked up.
MISSES, MISS_SECONDS = 10, 10
_NEAR = 20  # Ids are given out in order, so a new one is likely to be this close to a known one.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 5, 3_600
# No such subject, version or schema. Other 404s mean a wrong URL.
_NOT_FOUND = (40401, 40402, 40403)
_OF_ONE_SCHEMA = (400, 403, 422, 500)  # A working registry may give these for a single schema.
_ABSENT = "is not in the schema registry"
_CONTEXT = re.compile(r":\.[^:]*:")  # As in `:.talent:users-value`.
_DEFAULTS = {"timeout": 5, "max.retries": 0}  # By default the client waits for ever.
_FORMATS = {"AVRO": avro.decoder, "PROTOBUF": protobuf.decoder}


class _NotFound(Exception):
    """Raised when the registry answers that it has no such schema."""


class _Refusal(Outage):
    """Raised when the registry answers with an error."""

    def __init__(self, status: int) -> None:
        what = "refused the credentials" if status in (401, 403) else "is unavailable"
        super().__init__(f"the schema registry {what} (HTTP {status})")
        self.status = status


class Registry:
    """Keeps a decoder for each schema that the registry has given, and remembers those that it lacks."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        try:
            self.client = SchemaRegistryClient({**_DEFAULTS, **options, "url": url})
        except (ValueError, TypeError, OSError) as error:
            raise WrongCall(f"{PREFIX}SCHEMA_REGISTRY_OPTIONS is wrong: {error}") from None
        self.known: dict[Key, Decoder | str] = {}  # A string says why the schema is unusable.
        # For a schema that could not be had: when to ask again, the last pause, and the reason.
        self.missing: LRUCache[Key, tuple[float, float, str]] = LRUCache(10_000)
        self.misses = deque([float("-inf")] * MISSES, MISSES)

    def decoded(self, record: Record, misses: int = MISSES) -> Record:
        """Return the record with its JSON, or with the reason why it has none. Raise only in an outage."""
        framed = record.framed()
        assert framed
        schema_id = framed.schema_id
        key = schema_id, _subject_of(record.topic)
        decoder = self.known.get(key) or self._look_up(key, misses)
        if isinstance(decoder, str):
            return replace(record, problem=f"schema id {schema_id} {decoder}")
        try:
            name, document = decoder(framed.data)
            decoded = msgspec.json.encode(document)
        except Exception as error:  # Wrong bytes fail in many ways, and the text may quote them.
            problem = f"the record does not fit schema id {schema_id} ({type(error).__name__})"
            return replace(record, problem=problem)
        return replace(record, decoded=decoded[: SIZE_LIMIT + 1], schema_name=name, problem=None)

    def problem_of(self, topic: str) -> str | None:
        """Return why the topic's newest schema is unusable, if it is. Raise an Outage as `decoded` does."""
        subject = _subject_of(topic) or ""
        try:
            newest = self._call(partial(self.client.get_latest_version, subject))
        except _NotFound:
            return None  # The topic has JSON, or its subjects have other names.
        decoder = self._look_up((newest.schema_id or 0, subject), MISSES)
        if isinstance(decoder, str) and newest.schema.schema_type != "JSON":
            return f"schema id {newest.schema_id} of {topic} {decoder}"
        return None

    def _look_up(self, key: Key, misses: int) -> Decoder | str:
        """Fetch a schema and return its decoder, or the reason why there is none.

        Lookups of unknown ids are limited, so that a run of garbage records cannot flood the
        registry.
        """
        now, schema_id = time.monotonic(), key[0]
        until, pause, reason = self.missing.get(key, (0, _FIRST_PAUSE_SECONDS / 2, _ABSENT))
        if now < until or (isinstance(schema_id, int) and not 0 < schema_id < 2**31):
            return reason
        known_ids = [int(each) for each, _ in self.known]
        is_likely = any(abs(int(schema_id) - each) <= _NEAR for each in [0, *known_ids])
        if not is_likely and now - self.misses[-misses] < MISS_SECONDS:
            return "was not looked up in the schema registry, among so many unknown ids"
        try:
            fetched = self._fetch_unless_refused(key)
        except _NotFound:
            pause, reason = min(pause * 2, _LONGEST_PAUSE_SECONDS), _ABSENT
        else:
            if not isinstance(fetched, str):
                self.known[key] = _build_decoder(*fetched)
                return self.known[key]
            pause, reason = _FIRST_PAUSE_SECONDS, fetched
        self.missing[key] = now + pause, pause, reason
        self.misses.append(now)
        return reason

    def _fetch_unless_refused(self, key: Key) -> tuple[Schema, dict[str, str]] | str:
        """Fetch a schema, or say that the registry refuses just this one, which must not stop the rest."""
        for _ in range(2):  # The first refusal may have been the end of an outage.
            try:
                return self._fetch(key)
            except _Refusal as refusal:
                status = refusal.status
                if status not in _OF_ONE_SCHEMA or not self._serves_others(key):
                    raise
        return f"is refused by the schema registry (HTTP {status}), which answers other requests"

    def _serves_others(self, key: Key) -> bool:
        """Return whether the registry lists the topic's versions, or gives a schema that it gave before."""
        self.client.clear_caches()  # type: ignore[no-untyped-call]
        requests: list[Callable[[], object]] = [partial(self.client.get_versions, key[1] or "-")]
        requests += [partial(self._get_schema, each) for each in list(self.known)[:1]]
        for request in requests:
            try:
                with suppress(_NotFound):
                    self._call(request)
                return True
            except _Refusal as refusal:
                if refusal.status == 404:
                    return True
        return False

    def _fetch(self, key: Key) -> tuple[Schema, dict[str, str]]:
        """Return a schema, and those that it refers to, in the form that the registry keeps.

        Asking for `format=serialized` would spare us protoc, but only Confluent answers that well.
        """
        schema_id, subject = key
        schema = self._call(partial(self._get_schema, key))
        owner = ""
        if schema.references and isinstance(schema_id, int):
            request = partial(self.client.get_schema_versions, schema_id, subject, deleted=True)
            owner = next((each.subject or "" for each in self._call(request)), "")
        return schema, self._fetch_references(schema, owner, {})

    def _get_schema(self, key: Key) -> Schema:
        schema_id, subject = key
        if isinstance(schema_id, UUID):
            return self.client.get_schema_by_guid(str(schema_id))
        return self.client.get_schema(schema_id, subject)

    def _fetch_references(
        self, schema: Schema, owner: str, found: dict[str, str]
    ) -> dict[str, str]:
        """Add the schemas that `schema` refers to into `found`, by name, with dependencies first.

        `owner` is the schema's subject. A reference that names no context is in the owner's.
        """
        context = match[0] if (match := _CONTEXT.match(owner)) else ""
        for each in schema.references or ():
            if each.name and each.subject and each.version and each.name not in found:
                subject = each.subject if _CONTEXT.match(each.subject) else context + each.subject
                request = partial(self.client.get_version, subject, each.version, deleted=True)
                other = self._call(request).schema
                self._fetch_references(other, subject, found)
                found[each.name] = other.schema_str or ""
        return found

    def _call(self, request: Callable[[], Answer]) -> Answer:
        """Call the registry. Never pass on its error text, which may quote the URL or a credential."""
        try:
            return request()
        except SchemaRegistryError as error:
            if error.error_code in _NOT_FOUND:
                raise _NotFound from None
            raise _Refusal(error.http_status_code) from None
        except Exception as error:
            raise Outage(f"the schema registry is unavailable ({type(error).__name__})") from None


def _subject_of(topic: str) -> str | None:
    return f"{topic}-value" if topic else None


def _build_decoder(schema: Schema, referred: dict[str, str]) -> Decoder | str:
    """Return a decoder for the schema, or the reason why the schema cannot be used."""
    if (build := _FORMATS.get(schema.schema_type or "AVRO")) is None:
        return "is neither Avro nor Protobuf, and the record is not a JSON object"
    try:
        return build(schema.schema_str or "", referred)
    except OSError as error:
        raise Outage(f"protoc cannot run in the temporary folder: {error.strerror}") from None
    except Exception as error:
        return f"has a schema that cannot be read ({type(error).__name__})"
