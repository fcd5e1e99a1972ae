"""What news takes from identity's events. There is no place here for a phone or an email."""

from datetime import datetime
from enum import StrEnum
from uuid import UUID

from msgspec import Struct


class Kind(StrEnum):
    """Which replica a message is about. The values are the metrics' labels."""

    AUTHOR = "author"
    COMPANY = "company"


class Event(Struct, frozen=True):
    message_id: UUID
    kind: Kind
    id: UUID
    version: int
    occurred_at: datetime
    status: str | None  # In identity's words. Here and below, None is an enum that was not text.


class Restriction(Event, frozen=True):
    """A change of status alone: a block, a suspension, or what a damaged snapshot takes away."""


class UserSnapshot(Event, frozen=True):
    first_name: str
    last_name: str
    type: str | None
    company_id: UUID | None
    avatar_file_id: UUID | None


class CompanySnapshot(Event, frozen=True):
    name: str
    type: str | None
    logo_file_id: UUID | None
