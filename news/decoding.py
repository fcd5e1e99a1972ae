"""Decodes a message from pin.identity.* into an event, or into the reason for rejecting it."""

import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from datetime import datetime
from hashlib import sha256
from uuid import UUID

from msgspec import Raw, Struct
from msgspec.json import Decoder

from news import fields
from news.fields import Unreadable
from news.projection import CompanySnapshot, Event, Kind, Restriction, UserSnapshot, restricts

Headers = Mapping[str, bytes]

SNAPSHOT_TYPES = {
    Kind.AUTHOR: "UserUpsertedKafkaEvent",
    Kind.COMPANY: "CompanyUpsertedKafkaEvent",
}
RESTRICTION_TYPES = {
    (Kind.AUTHOR, "UserBlockedKafkaEvent"): "Blocked",
    (Kind.COMPANY, "CompanySuspendedKafkaEvent"): "Suspended",
}

_NULL = Raw(b"null")


class _Envelope(Struct, rename="pascal"):
    event_id: Raw = _NULL
    event_type: Raw = _NULL
    occurred_at: Raw = _NULL
    contract_version: Raw = _NULL
    payload: Raw = _NULL


class _Payload(Struct, rename="pascal"):
    """Lists the fields that news reads from the four events. Phones and emails are never parsed."""

    user_id: Raw = _NULL
    company_id: Raw = _NULL
    version: Raw = _NULL
    status: Raw = _NULL
    type: Raw = _NULL
    name: Raw = _NULL
    avatar_file_id: Raw = _NULL
    logo_file_id: Raw = _NULL


class _Name(Struct, rename="pascal"):
    first_name: Raw = _NULL
    last_name: Raw = _NULL


_envelope = Decoder(_Envelope)
_payload = Decoder(_Payload)
_name: Decoder[_Name | None] = Decoder(_Name | None)

# Finds lone surrogates. It matches escaped backslashes and whole pairs only in order to skip them.
_SURROGATE = re.compile(
    rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?P<lone>\\ud[89a-f][0-9a-f]{2})", re.I
)


class Decoded(Struct, frozen=True):
    """Holds the result of reading one message.

    An event type that news ignores has neither field. A damaged snapshot that blocks, suspends or
    archives has both: its status applies, and the rest is rejected.
    """

    event: Event | None = None
    rejection: str | None = None


def read(kind: Kind, value: bytes | None, headers: Headers, now: datetime) -> Decoded:
    """Decode a message without ever raising. `now` replaces a restriction's unreadable time."""
    try:
        return _read_event(kind, _parse_envelope(value), headers, now)
    except Unreadable as reason:
        return Decoded(rejection=str(reason))


def _parse_envelope(value: bytes | None) -> _Envelope:
    if value is None:
        raise Unreadable("the message is a tombstone, and no replica is ever deleted")
    try:
        return _envelope.decode(value)
    except fields.BAD_JSON:
        # msgspec refuses a lone surrogate even in a field that it skips. Replaced by a NUL, it spoils
        # only the field that holds it.
        mended = _SURROGATE.sub(
            lambda escape: rb"\u0000" if escape["lone"] else escape[0], value.removeprefix(BOM_UTF8)
        )
    return fields.decode(_envelope, mended, "the body", "a readable JSON object")


def _read_event(kind: Kind, envelope: _Envelope, headers: Headers, now: datetime) -> Decoded:
    """Read a snapshot or a restriction from the envelope, or raise Unreadable."""
    event_type = fields.word(envelope.event_type) or headers.get("EventType", b"").decode("latin-1")
    if not event_type:
        raise Unreadable("EventType is missing")
    status = RESTRICTION_TYPES.get((kind, event_type))
    if status is None and event_type != SNAPSHOT_TYPES[kind]:
        return Decoded()
    if bytes(envelope.contract_version) != b"1":
        raise Unreadable("ContractVersion is not 1")

    payload = fields.decode(_payload, envelope.payload, "Payload", "an object")
    if kind is Kind.AUTHOR:
        id = fields.required_id(payload.user_id, "UserId")
    else:
        id = fields.required_id(payload.company_id, "CompanyId")
    version = fields.version(payload.version, "Version")
    message_id = _message_id(envelope, headers)
    if message_id is None:
        message_id = _derived_id(f"{event_type}/{id}/{version}".encode())

    rejection = None
    if status is None:
        status = fields.word(payload.status)
        try:
            occurred_at = fields.time(envelope.occurred_at, "OccurredAt")
            return Decoded(_snapshot(message_id, kind, id, version, occurred_at, status, payload))
        except Unreadable as reason:
            # Archiving has no event of its own. So take the status even from a damaged snapshot:
            # otherwise a bad logo id would keep the company's posts public.
            if not restricts(kind, status):
                raise
            rejection = f"{reason}; only the status was taken"
    try:
        occurred_at = fields.time(envelope.occurred_at, "OccurredAt")
    except Unreadable:
        occurred_at = now
    return Decoded(Restriction(message_id, kind, id, version, occurred_at, status), rejection)


def _snapshot(
    message_id: UUID,
    kind: Kind,
    id: UUID,
    version: int,
    occurred_at: datetime,
    status: str | None,
    payload: _Payload,
) -> Event:
    head = (message_id, kind, id, version, occurred_at, status)
    if kind is Kind.COMPANY:
        return CompanySnapshot(
            *head,
            name=fields.text(payload.name, "Name"),
            type=fields.word(payload.type),
            logo_file_id=fields.optional_id(payload.logo_file_id, "LogoFileId"),
        )
    name = fields.decode(_name, payload.name, "Name", "an object") or _Name()
    return UserSnapshot(
        *head,
        first_name=fields.text(name.first_name, "Name.FirstName"),
        last_name=fields.text(name.last_name, "Name.LastName"),
        type=fields.word(payload.type),
        company_id=fields.optional_id(payload.company_id, "CompanyId"),
        avatar_file_id=fields.optional_id(payload.avatar_file_id, "AvatarFileId"),
    )


def _message_id(envelope: _Envelope, headers: Headers) -> UUID | None:
    """Return the MessageId header as a UUID, or else the EventId, or else None."""
    event_id = fields.word(envelope.event_id) or ""
    return _as_id(headers.get("MessageId", b"")) or _as_id(event_id.encode())


def _as_id(spelling: bytes) -> UUID | None:
    """Convert an id to a UUID. Blank and all-zero ids count as missing: many messages could share them."""
    if not (spelling := spelling.strip()):
        return None
    try:
        id = UUID(spelling.decode("ascii"))
    except ValueError:
        return _derived_id(spelling)
    return id if id.int else None


def _derived_id(spelling: bytes) -> UUID:
    return UUID(bytes=sha256(spelling).digest()[:16])
