"""Reads one JSON value at a time, so that a bad field spoils only the events that need it.

PostgreSQL can store every value that these functions return. No error quotes a value.
"""

from datetime import UTC, datetime
from typing import Annotated, TypeVar
from uuid import UUID

from msgspec import DecodeError, Meta, Raw
from msgspec.json import Decoder

Value = TypeVar("Value")

# Invalid UTF-8 raises a ValueError, and deep nesting a RecursionError.
BAD_JSON = (DecodeError, ValueError, RecursionError)

# A time in these years can be converted to any zone without leaving Python's range.
YEARS = range(1970, 9999)

_text: Decoder[str | None] = Decoder(str | None)
_uuid: Decoder[UUID | None] = Decoder(UUID | None)
_time = Decoder(datetime)
_version: Decoder[int] = Decoder(Annotated[int, Meta(ge=1, le=2**63 - 1)])


class Unreadable(Exception):
    """Raised to reject a message. The text says why, and never quotes the message."""


def decode(decoder: Decoder[Value], raw: Raw | bytes, name: str, expected: str) -> Value:
    try:
        return decoder.decode(raw)
    except BAD_JSON:
        raise Unreadable(f"{name} is not {expected}") from None


def text(raw: Raw, name: str) -> str:
    """Read a string. Null becomes the empty string."""
    value = decode(_text, raw, name, "text") or ""
    if "\0" in value:
        raise Unreadable(f"{name} holds a NUL or a lone surrogate")
    return value


def word(raw: Raw) -> str | None:
    """Read an enum's name or an id. Return None for anything but text, even for a number."""
    try:
        return text(raw, "") or None
    except Unreadable:
        return None


def optional_id(raw: Raw, name: str) -> UUID | None:
    """Read a UUID. All zeros becomes None, because .NET writes that for an id that was never set."""
    value = decode(_uuid, raw, name, "a UUID")
    return value if value and value.int else None


def required_id(raw: Raw, name: str) -> UUID:
    if (value := optional_id(raw, name)) is None:
        raise Unreadable(f"{name} is missing")
    return value


def version(raw: Raw, name: str) -> int:
    return decode(_version, raw, name, "a whole number from 1 to 2^63-1")


def time(raw: Raw, name: str) -> datetime:
    """Read a time and convert it to UTC. A time without a zone is already UTC."""
    value = decode(_time, raw, name, "a time")
    if value.year not in YEARS:
        raise Unreadable(f"{name} is not between the years {YEARS[0]} and {YEARS[-1]}")
    return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
