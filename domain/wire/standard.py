"""Reads a user's snapshot in the manual's own form, twice as fast as `Reader` finds its way through one.

Nearly every record of a backlog is such a snapshot. For anything that needs a second look, however
slight, this gives None, and `Reader` goes on. A test checks that the two agree.
"""

from typing import Annotated, Literal
from uuid import UUID

import msgspec
from msgspec import Meta, Struct

from domain.events import Event, TalentStatus, UserFields
from domain.wire.snapshots import phone
from domain.wire.spelling import LARGEST_VERSION, Flawed, text, time


class _Exact(Struct, rename="pascal", forbid_unknown_fields=True, gc=False):
    pass


class _Name(_Exact):
    first_name: str
    last_name: str
    middle_name: str | None = None


class _User(_Exact):
    id: UUID
    version: Annotated[int, Meta(ge=0, le=LARGEST_VERSION)]
    status: TalentStatus
    tenant_id: UUID
    full_name: _Name
    phone_number: str | None = None
    email: str | None = None


class _Envelope(_Exact):
    event_id: UUID
    event_type: Literal["UserUpsertedEvent"]
    occurred_at: str
    payload: _User
    correlation_id: str | None = None


_decode = msgspec.json.Decoder(_Envelope).decode


def user_snapshot(value: bytes, region: str, traceparent: str | None) -> Event | None:
    try:
        envelope = _decode(value)
        user, name = envelope.payload, envelope.payload.full_name
        fields = UserFields(
            user.tenant_id,
            text(name.first_name, ""),
            text(name.last_name, ""),
            text(name.middle_name, ""),
            phone(user.phone_number, region),
            text(user.email, ""),
        )
        event = Event(
            "Upserted",
            "User",
            user.id,
            envelope.event_id,
            user.version,
            time(envelope.occurred_at, ""),
            user.status,
            user=fields,
            correlation_id=text(envelope.correlation_id, ""),
            traceparent=traceparent,
        )
    except (msgspec.MsgspecError, ValueError, Flawed):
        return None
    has_ids = event.id.int and user.id.int and user.tenant_id.int
    return event if has_ids and fields.last_name else None
