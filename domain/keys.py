"""Says which aggregate a record's Kafka key names, for a record whose payload has no Id."""

import re
from uuid import UUID

from msgspec.structs import replace

from domain.events import NIL, Code, Event, Obstacle

_ID = re.compile(rb"(?<![0-9a-f])[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(?![0-9a-f])")


def ids_in(key: bytes | None) -> list[UUID]:
    """Return the ids that a key may stand for, the likeliest first. An unreadable key has none.

    Text is readable if it holds exactly one id, whatever JSON, Avro or Protobuf is around that.
    Sixteen bytes are an id in .NET's byte order, or else in everyone else's.
    """
    if key and len(key) == 16 and not key.isascii():
        return [UUID(bytes_le=key), UUID(bytes=key)]
    found = {UUID(each.decode()) for each in _ID.findall((key or b"").lower())} - {NIL}
    return list(found) if len(found) == 1 else []


def checked(event: Event, is_known: bool) -> Event:
    """Return the event, as unreadable if only its key names an aggregate, and PIN does not have that.

    Such a key may be a message's id, and remembering a block under it would hide the loss.
    """
    if is_known or not (event.by_key and event.is_readable):
        return event
    detail = "Id is missing, and the record's key names nobody whom PIN has"
    return replace(event, kind="Unreadable", status=None, flaw=Obstacle(Code.INVALID_EVENT, detail))
