"""Judges the messages that were published after a backup, which the restored database never heard of.

Talent's changes come back when its topics are read again. PIN's own blocks and erasures are left only
in these messages.
"""

from contextlib import suppress
from datetime import datetime
from uuid import UUID

import msgspec
from msgspec import Struct

from domain.entities import Entity
from domain.events import NIL, NO_VERSION, AggregateType
from domain.outgoing import BLOCK_EVENTS, aggregate_type_of
from domain.status import ARCHIVED, RESTRICTED, AggregateState


class LostMessage(Struct, frozen=True, gc=False):
    key: UUID
    aggregate_type: AggregateType
    version: int
    status: str
    own_status: str | None  # From the `OwnStatus` header. Other publishers may not send it.
    is_erasure: bool

    @property
    def may_be_pins(self) -> bool:
        """Return whether it may hold a restriction or an erasure that only PIN knew of."""
        return self.is_erasure or (self.own_status or self.status) in RESTRICTED


class Published(Struct, frozen=True, gc=False):
    event_id: UUID
    occurred_at: datetime
    message: LostMessage


class _Payload(Struct, rename="pascal"):
    version: int
    user_id: UUID = NIL
    company_id: UUID | None = None
    status: str | None = None
    # An erasure has all of these as null. One that is left out proves nothing.
    name: str | dict[str, object] | None = ""
    phone_number: str | None = ""
    email: str | None = ""


class _Envelope(Struct, rename="pascal"):
    event_type: str
    occurred_at: datetime
    payload: _Payload
    event_id: object = None


_decode = msgspec.json.Decoder(_Envelope).decode


def read(value: bytes, own_status: str | None) -> Published | None:
    """Read a message of PIN's companies or users topic. Return None if it gives no status."""
    try:
        envelope = _decode(value)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None
    payload, kind = envelope.payload, aggregate_type_of(envelope.event_type)
    key = payload.user_id if kind == "User" else payload.company_id
    status = BLOCK_EVENTS.get(envelope.event_type, payload.status)
    if not (key and key != NIL and status and status.isalpha() and 0 < payload.version < 2**63):
        return None
    names = payload.name.values() if isinstance(payload.name, dict) else [payload.name]
    is_blank = all(each is None for each in (*names, payload.phone_number, payload.email))
    event_id = NIL
    with suppress(ValueError):
        event_id = UUID(str(envelope.event_id))
    own_status = own_status if own_status and own_status.isalpha() else None
    is_erasure = kind == "User" and status == ARCHIVED and is_blank
    message = LostMessage(key, kind, payload.version, status, own_status, is_erasure)
    return Published(event_id, envelope.occurred_at, message)


def status_to_impose(
    lost: LostMessage, row: Entity, state: AggregateState | None, talent_acted: bool
) -> str | None:
    """Return the status that the entity must get back as PIN's own, if there is one.

    `talent_acted` says whether Talent has restricted the entity since the backup, or lifted that.
    """
    was_deleted = state is not None and state.deletion != NO_VERSION
    is_explained = talent_acted and (lost.status != ARCHIVED or was_deleted)
    if _strictness(lost.status) > _strictness(row.status) and not is_explained:
        strictness = _strictness(lost.status)
    elif _strictness(lost.own_status) > _strictness(row.local_status or row.status):
        strictness = _strictness(lost.own_status)
    else:
        return None
    blocked = "Blocked" if lost.aggregate_type == "User" else "Suspended"
    return ARCHIVED if strictness == _strictness(ARCHIVED) else blocked


def _strictness(status: str | None) -> int:
    return (status in RESTRICTED) + (status == ARCHIVED)
