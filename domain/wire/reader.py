"""Turns any record into an `Event`. It never raises: an unreadable record gives an event with a flaw."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import msgspec

from domain.events import (
    AGGREGATE_TYPES,
    NIL,
    NO_VERSION,
    AggregateType,
    Code,
    Event,
    Kind,
    Obstacle,
    TalentStatus,
)
from domain.records import SIZE_LIMIT, Record
from domain.wire import spelling
from domain.wire.snapshots import Snapshot
from domain.wire.spelling import Flawed, fold, members

Parts = dict[str, Any]  # The envelope's parts by their folded names, not yet checked.

_STATUS_OF: dict[Kind, TalentStatus | None] = {
    "Upserted": None,
    "Blocked": "Blocked",
    "Unblocked": "Active",
    "Deleted": "Deleted",
}
EVENT_TYPES = {
    f"{aggregate}{kind}Event": (aggregate, kind)
    for aggregate in AGGREGATE_TYPES
    for kind in _STATUS_OF
}
_KNOWN = {fold(name): meaning for name, meaning in EVENT_TYPES.items()}
# These fields mark a snapshot without an envelope.
_BARE_NAMES = ("version", "status", "name", "tenantid")
_TRACEPARENT = re.compile(rb"[!-~]{1,255}")

_decode = msgspec.json.Decoder(dict[str, Any]).decode


class Reader:
    """Reads records as the `Reading` settings describe them."""

    def __init__(
        self,
        phone_region: str = "RU",
        ignored_event_types: Collection[str] = (),
        enum_numbers: Mapping[Any, Mapping[int, str]] | None = None,
        envelope: Mapping[Any, str] | None = None,
    ) -> None:
        self.region = phone_region
        self.ignored = {fold(spelling.type_name(name)) for name in ignored_event_types}
        self.numbers = enum_numbers or {}
        self.places = {fold(part): place for part, place in (envelope or {}).items()}

    def read(self, record: Record) -> Event:
        parts: Parts = {}
        try:
            if record.value is None:
                return _inapplicable_event("Tombstone", record, parts)
            # Read the headers first: they name the event even if its body is not JSON.
            if self.places:
                parts = self._configured_parts(record, {}, {})
            parts = self._read_envelope(record, _parse_json(record))
            return self._read_event(record, parts)
        except Flawed as error:
            return self._refused_event(record, parts, error.flaw)

    def _read_envelope(self, record: Record, document: dict[str, Any]) -> Parts:
        """Return the envelope's parts, from the body or from the places that ENVELOPE names."""
        body = members(document, "the record")
        if record.imported and "eventtype" in body and "payload" in body:
            return body  # A file has no headers, so ENVELOPE does not override a standard envelope.
        parts = body | self._configured_parts(record, document, body) if self.places else body
        enveloped = "eventtype" in body or (parts.get("eventtype") and parts.get("payload"))
        if record.imported and not enveloped and not body.keys().isdisjoint(_BARE_NAMES):
            return _wrap_in_envelope(record, body)
        return parts

    def _configured_parts(self, record: Record, document: dict[str, Any], body: Parts) -> Parts:
        """Return the parts for which the ENVELOPE setting names a place."""
        return {
            part: _value_at(place, record, document, body) for part, place in self.places.items()
        }

    def _read_event(self, record: Record, parts: Parts) -> Event:
        """Build the event from its envelope. Raise Flawed if its type, Id or Version cannot be read."""
        if (meaning := _event_type(parts)) is None or self._is_ignored(parts):
            name = spelling.type_names(parts.get("eventtype"))[0]
            detail = f"EventType{spelling.quoted(name)} is unknown, and not in IGNORED_EVENT_TYPES"
            raise Flawed(detail, Code.UNKNOWN_EVENT)
        aggregate_type, kind = meaning
        if parts.get("payload") is None:
            raise Flawed("Payload is missing")
        payload = _payload(parts)
        snapshot = Snapshot(payload, self.numbers)
        # A flaw in these three fields makes a dead letter, but must not keep a block from applying.
        event_id = snapshot.read(spelling.event_id, parts.get("eventid"), "EventId")
        occurred_at = snapshot.read(spelling.time, parts.get("occurredat"), "OccurredAt")
        correlation_id = snapshot.read(
            spelling.text_or_digits, parts.get("correlationid"), "CorrelationId"
        )
        upserted = kind == "Upserted"
        return Event(
            kind=kind,
            aggregate_type=aggregate_type,
            aggregate_id=spelling.required_identifier(payload.get("id"), "Id"),
            id=event_id or NIL,
            version=spelling.version(payload.get("version")),
            occurred_at=occurred_at,
            status=snapshot.status() if upserted else _STATUS_OF[kind],
            tenant=snapshot.tenant() if upserted and aggregate_type == "Tenant" else None,
            user=snapshot.user(self.region) if upserted and aggregate_type == "User" else None,
            correlation_id=correlation_id,
            traceparent=_traceparent(record),
            flaw=snapshot.flaw,
        )

    def _refused_event(self, record: Record, parts: Parts, flaw: Obstacle) -> Event:
        """Return an ignored, unknown or unreadable event for a record that could not be read."""
        if self._is_ignored(parts):
            return _inapplicable_event("Ignored", record, parts)
        kind: Kind = "Unknown" if flaw.code == Code.UNKNOWN_EVENT else "Unreadable"
        return _inapplicable_event(kind, record, parts, flaw)

    def _is_ignored(self, parts: Parts) -> bool:
        """Return whether IGNORED_EVENT_TYPES names the event's own class.

        Its interfaces do not count, because events that we need may share them.
        """
        return bool(self.ignored) and not self.ignored.isdisjoint(_folded_type_names(parts)[:1])


def _folded_type_names(parts: Parts) -> list[str]:
    try:
        return [fold(name) for name in spelling.type_names(parts.get("eventtype"))]
    except Flawed:
        return []


def _event_type(parts: Parts) -> tuple[AggregateType, Kind] | None:
    """Return the aggregate type and kind that EventType names, or None if it is unknown."""
    if isinstance(name := parts.get("eventtype"), str) and name in EVENT_TYPES:
        return EVENT_TYPES[name]
    return next((_KNOWN[name] for name in _folded_type_names(parts) if name in _KNOWN), None)


def _parse_json(record: Record) -> dict[str, Any]:
    """Parse the record's body as a JSON object, or raise Flawed."""
    if record.needs_schema:
        unset = (
            f"schema id {record.schema_id} is not of JSON, and reading it takes SCHEMA_REGISTRY_URL"
        )
        raise Flawed(record.problem or unset, needs_schema=True)
    value = record.decoded or record.value or b""
    if record.schema_id is not None and not record.decoded and len(value) <= SIZE_LIMIT:
        value = value[5:]
    if len(value) > SIZE_LIMIT:
        raise Flawed("the record is over the size limit of 256 KiB")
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


def _payload(parts: Parts) -> Parts:
    return members(_parse_if_string(parts.get("payload")), "Payload")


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
        value = _header(record, name)
        return None if value is None else value.decode(errors="surrogateescape")
    if where == "schema":
        return record.schema_name
    if where == "timestamp":
        return _time_of(record)
    return body.get(fold(name)) if name else document


def _wrap_in_envelope(record: Record, snapshot: Parts) -> Parts:
    """Build an envelope for a bare imported snapshot. The same snapshot always gets the same EventId."""
    is_user = "tenantid" in snapshot or "fullname" in snapshot
    aggregate = record.aggregate_type or ("User" if is_user else "Tenant")
    aggregate_id = spelling.identifier_or_nil(snapshot.get("id"))
    return {
        "eventid": str(
            spelling.derived_id(f"{aggregate}/{aggregate_id}/{_version_or_default(snapshot)}")
        ),
        "eventtype": f"{aggregate}UpsertedEvent",
        "occurredat": _time_of(record),
        "payload": snapshot,
    }


def _inapplicable_event(
    kind: Kind, record: Record, parts: Parts, flaw: Obstacle | None = None
) -> Event:
    """Build an event that changes no entity, with whichever ids and version can still be read."""
    payload: Parts = {}
    with suppress(Flawed):
        payload = _payload(parts)
    named = _event_type(parts)
    aggregate_id = spelling.identifier_or_nil(payload.get("id"))
    if aggregate_id == NIL and record.key:
        aggregate_id = spelling.key_id(record.key)
    event_id, occurred_at = NIL, None
    with suppress(Flawed):
        event_id = spelling.event_id(parts.get("eventid"), "EventId")
        occurred_at = spelling.time(parts.get("occurredat"), "OccurredAt")
    return Event(
        kind=kind,
        aggregate_type=named[0] if named else record.aggregate_type or "User",
        aggregate_id=aggregate_id,
        id=event_id,
        version=_version_or_default(payload),
        occurred_at=occurred_at,
        flaw=flaw,
    )


def _version_or_default(payload: Parts) -> int:
    try:
        return spelling.version(payload.get("version"))
    except Flawed:
        return NO_VERSION


def _header(record: Record, name: str) -> bytes | None:
    """Return the value of the last header with this name, in any letter case."""
    found = [value for key, value in record.headers if key.lower() == name.lower()]
    return found[-1] if found else None


def _traceparent(record: Record) -> str | None:
    value = _header(record, "traceparent") if record.headers else None
    return value.decode() if value and _TRACEPARENT.fullmatch(value) else None


def _time_of(record: Record) -> str | None:
    if record.timestamp < 0:  # Kafka gives -1 for a record without a timestamp.
        return None
    time = spelling.time_from_microseconds(record.timestamp * 1_000)
    return time.isoformat() if isinstance(time, datetime) else None
