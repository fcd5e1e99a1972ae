"""Turns any record into an `Event`. It never raises: an unreadable record gives an event with a flaw."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import Any
from uuid import UUID

import msgspec

from domain import keys
from domain.events import (
    AGGREGATE_TYPES,
    NIL,
    NO_VERSION,
    AggregateType,
    Code,
    Event,
    Kind,
    Obstacle,
)
from domain.records import SIZE_LIMIT, Record
from domain.wire import spelling, standard
from domain.wire.layout import Layout
from domain.wire.snapshots import Snapshot
from domain.wire.spelling import Flawed, WrongMapping, fold, members
from domain.wire.vocabulary import STATUS_OF, Enums, EventTypes, class_name, type_names

Parts = dict[str, Any]  # The envelope's parts by their folded names, not yet checked.

_PARTS = ("EventId", "EventType", "OccurredAt", "CorrelationId", "Payload")
_CONNECT_WRAPPER = {"schema", "payload"}
_TRACEPARENT = re.compile(rb"[!-~]{1,255}")
_NAMELESS_TOMBSTONE = Obstacle(Code.TOMBSTONE, "a tombstone came, and its key is not one id")

_DERIVED = object()  # Stands for the EventId of an imported snapshot that has no envelope.

_decode = msgspec.json.Decoder(dict[str, Any]).decode


class Reader:
    """Reads records as the `Reading` settings describe them. A wrong setting raises WrongMapping."""

    def __init__(
        self,
        phone_region: str = "RU",
        ignored_event_types: Collection[str] = (),
        enum_numbers: Mapping[Any, Mapping[int, str]] | None = None,
        envelope: Mapping[Any, str] | None = None,
        fields: Mapping[str, Mapping[str, str | Sequence[str]]] | None = None,
        event_types: Mapping[str, str] | None = None,
        enum_names: Mapping[str, Mapping[str, str]] | None = None,
        ignored_fields: Collection[str] = (),
    ) -> None:
        self.region, fields = phone_region, fields or {}
        # Any of these could give another meaning to a snapshot in the standard form.
        self.is_standard = not (fields or envelope or event_types or enum_names or ignored_fields)
        self.types = EventTypes(event_types or {}, ignored_event_types)
        self.is_standard &= not self.types.is_ignored("UserUpsertedEvent")
        self.enums = Enums(enum_names or {}, enum_numbers or {})
        self.places = {fold(part): place for part, place in (envelope or {}).items()}
        in_body = [place[5:] for place in self.places.values() if place.startswith("body:")]
        self.exact = {fold(name): name for name in (*_PARTS, *in_body)}
        if self.places.get("payload") == "body":  # The envelope's parts are then among the fields.
            ignored_fields = [*ignored_fields, *self.exact.values()]
        for kind in fields.keys() - AGGREGATE_TYPES:
            raise WrongMapping("FIELDS", f"there is no aggregate {kind!r}", AGGREGATE_TYPES)
        self.layouts = {
            kind: Layout(kind, fields.get(kind, {}), ignored_fields) for kind in AGGREGATE_TYPES
        }
        # These members mark an imported snapshot without an envelope, and then mark it as a user's.
        tenant, user = self.layouts["Tenant"], self.layouts["User"]
        marks = ("Version", "Status", "Name", "TenantId")
        self.bare_names = tenant.outer_names(*marks) | user.outer_names(*marks)
        self.user_names = user.outer_names("TenantId", "FullName.FirstName", "FullName.LastName")
        self.user_names -= tenant.outer_names(*tenant.sources)

    def read(self, record: Record) -> Event:
        """Return the record's event. Most records take the quick way through `standard`."""
        value = record.decoded or record.value
        if self.is_standard and value and len(value) <= SIZE_LIMIT:
            event = standard.user_snapshot(value, self.region, _traceparent(record))
            if event is not None:
                return event
        parts: Parts = {}
        try:
            if record.value is None:
                flaw = None if keys.ids_in(record.key) else _NAMELESS_TOMBSTONE
                return self._inapplicable_event("Tombstone", record, parts, flaw)
            # Read the headers first: they name the event even if its body is not JSON.
            if self.places:
                parts = self._configured_parts(record, {}, {})
            parts = self.envelope(record)
            return self._read_event(record, parts)
        except Flawed as error:
            if self.types.is_ignored(parts.get("eventtype")):
                return self._inapplicable_event("Ignored", record, parts)
            kind: Kind = "Unknown" if error.flaw.code == Code.UNKNOWN_EVENT else "Unreadable"
            return self._inapplicable_event(kind, record, parts, error.flaw)

    def envelope(self, record: Record) -> Parts:
        """Return the envelope's parts, from the body or from the places that ENVELOPE names."""
        document = _parse_json(record)
        body = members(document, "the record", self.exact)
        is_typed = record.imported and body.get("eventtype") is not None
        if is_typed and body.get("payload") is not None:
            return body  # A file has no headers, so ENVELOPE does not override a standard envelope.
        parts = body | self._configured_parts(record, document, body) if self.places else body
        if record.imported and not (is_typed or (parts.get("eventtype") and parts.get("payload"))):
            present = {name for name, member in body.items() if member is not None}
            if present & self.bare_names:
                guess: AggregateType = "User" if present & self.user_names else "Tenant"
                return {
                    "eventid": _DERIVED,
                    "eventtype": f"{record.aggregate_type or guess}UpsertedEvent",
                    "occurredat": _as_time(record.timestamp),
                    "payload": document,
                }
        return parts

    def _configured_parts(self, record: Record, document: dict[str, Any], body: Parts) -> Parts:
        """Return the parts for which the ENVELOPE setting names a place."""
        return {
            part: _value_at(place, record, document, body) for part, place in self.places.items()
        }

    def _read_event(self, record: Record, parts: Parts) -> Event:
        """Build the event from its envelope. Raise Flawed if its type, Id or Version cannot be read."""
        event_type = parts.get("eventtype")
        if (meaning := self.types.meaning(event_type)) is None or self.types.is_ignored(event_type):
            name = spelling.quoted(class_name(type_names(event_type)[0]))
            detail = f"EventType{name} is unknown, and not in EVENT_TYPES or IGNORED_EVENT_TYPES"
            raise Flawed(detail, Code.UNKNOWN_EVENT)
        aggregate_type, kind = meaning
        if parts.get("payload") is None:
            raise Flawed("Payload is missing")
        payload, mismatch = self.layouts[aggregate_type].read(payload_of(parts))
        own_id = spelling.identifier(payload.get("id"), "Id")
        # The key stands in for a missing Id only if the event takes access away.
        by_key = keys.ids_in(record.key) if not own_id and kind in ("Blocked", "Deleted") else []
        if not (own_id or by_key):
            raise Flawed("Id is missing")
        snapshot, version = Snapshot(payload, self.enums), spelling.version(payload.get("version"))
        # A flaw in these three fields makes a dead letter, but must not keep a block from applying.
        event_id = _derived_id(parts, aggregate_type, own_id, version) or snapshot.read(
            spelling.event_id, parts.get("eventid"), "EventId"
        )
        occurred_at = snapshot.read(spelling.time, parts.get("occurredat"), "OccurredAt")
        correlation_id = snapshot.read(
            spelling.text_or_digits, parts.get("correlationid"), "CorrelationId"
        )
        upserted = kind == "Upserted"
        return Event(
            kind=kind,
            aggregate_type=aggregate_type,
            aggregate_id=own_id or by_key[0],
            id=event_id or NIL,
            version=version,
            occurred_at=occurred_at,
            status=snapshot.status() if upserted else STATUS_OF[kind],
            tenant=snapshot.tenant() if upserted and aggregate_type == "Tenant" else None,
            user=snapshot.user(self.region) if upserted and aggregate_type == "User" else None,
            correlation_id=correlation_id,
            traceparent=_traceparent(record),
            flaw=snapshot.flaw,
            mismatch=mismatch if upserted else None,
            by_key=not own_id,
        )

    def _inapplicable_event(
        self, kind: Kind, record: Record, parts: Parts, flaw: Obstacle | None = None
    ) -> Event:
        """Build an event that changes no entity, with whichever ids and version can still be read."""
        named = self.types.meaning(parts.get("eventtype"))
        aggregate_type = named[0] if named else record.aggregate_type or "User"
        own_id, version = self._id_and_version(aggregate_type, payload_of(parts))
        by_key = keys.ids_in(record.key) if own_id == NIL else []
        event_id, occurred_at = NIL, None
        with suppress(Flawed):
            derived = _derived_id(parts, aggregate_type, own_id, version)
            event_id = derived or spelling.event_id(parts.get("eventid"), "EventId")
            occurred_at = spelling.time(parts.get("occurredat"), "OccurredAt")
        return Event(
            kind=kind,
            aggregate_type=aggregate_type,
            aggregate_id=by_key[0] if by_key else own_id,
            id=event_id,
            version=version,
            occurred_at=occurred_at,
            flaw=flaw,
            by_key=bool(by_key),
        )

    def _id_and_version(self, kind: AggregateType, payload: object) -> tuple[UUID, int]:
        """Return a payload's Id and Version, or NIL and NO_VERSION where they cannot be read."""
        aggregate_id, version = NIL, NO_VERSION
        with suppress(Flawed):
            found, _ = self.layouts[kind].read(payload)
            aggregate_id = spelling.identifier_or_nil(found.get("id"))
            version = spelling.version(found.get("version"))
        return aggregate_id, version


def _derived_id(parts: Parts, kind: AggregateType, key: UUID | None, version: int) -> UUID | None:
    """Return the EventId of a snapshot that has no envelope. The same snapshot always gets the same."""
    is_bare = parts.get("eventid") is _DERIVED
    return spelling.derived_id(f"{kind}/{key}/{version}") if is_bare else None


def payload_of(parts: Parts) -> object:
    """Return the payload, out of the wrapper that Kafka Connect's JSON converter puts around it."""
    payload = parts.get("payload")
    if isinstance(payload, dict):
        if payload.keys() != _CONNECT_WRAPPER:
            return payload
        payload = payload["payload"]
    return _parse_if_string(payload)


def _parse_json(record: Record) -> dict[str, Any]:
    """Parse the record's body as a JSON object, or raise Flawed."""
    value = record.decoded or record.value or b""
    if len(value) > SIZE_LIMIT:
        raise Flawed("the record is over the size limit of 256 KiB")
    if not value.startswith(b'{"') and not record.decoded and (framed := record.framed()):
        if record.needs_schema:
            unset = "is not of JSON, and reading it takes SCHEMA_REGISTRY_URL"
            problem = record.problem or f"schema id {framed.schema_id} {unset}"
            raise Flawed(problem, needs_schema=True)
        value = framed.data if value.startswith(b"\0") else value
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        return _decode(value)
    # Python's slower parser accepts more than msgspec, so a lone surrogate spoils only its own field.
    try:
        document = json.loads(value.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        if isinstance(error, UnicodeDecodeError):
            problem = f"is not UTF-8 (byte {error.start})"
        elif isinstance(error, json.JSONDecodeError):
            problem = f"is not JSON (character {error.pos})"
        else:
            problem = "nests too deeply, or holds too long a number"
        raise Flawed(f"the record {problem}") from None
    if not isinstance(document := _parse_if_string(document), dict):
        raise Flawed("the record is not a JSON object")
    return document


def _parse_if_string(value: object) -> object:
    """Parse a string that holds JSON. Debezium's outbox router sends a JSON column that way."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _value_at(place: str, record: Record, document: dict[str, Any], body: Parts) -> object:
    """Return the value at a place that the ENVELOPE setting names."""
    where, _, name = place.partition(":")
    if where == "header":
        value = record.header(name)
        return None if value is None else value.decode(errors="surrogateescape")
    if where == "schema":
        return record.schema_name
    if where == "timestamp":
        return _as_time(record.timestamp)
    return body.get(fold(name)) if name else document


def _traceparent(record: Record) -> str | None:
    value = record.header("traceparent") if record.headers else None
    return value.decode() if value and _TRACEPARENT.fullmatch(value) else None


@lru_cache(maxsize=1)  # Records that come together share a timestamp.
def _as_time(milliseconds: int) -> str | None:
    if milliseconds < 0:  # Kafka gives -1 for a record without a timestamp.
        return None
    time = spelling.time_from_microseconds(milliseconds * 1_000)
    return time.isoformat() if isinstance(time, datetime) else None
