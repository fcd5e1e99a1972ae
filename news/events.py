"""Defines what news takes from identity's events. No event has a field for a phone or an email."""

from datetime import datetime
from enum import StrEnum
from uuid import UUID

from msgspec import Struct


class Kind(StrEnum):
    """Names the replica that a message is about. The values are also the metrics' labels."""

    AUTHOR = "author"
    COMPANY = "company"


class Event(Struct, frozen=True):
    message_id: UUID
    kind: Kind
    id: UUID
    version: int
    occurred_at: datetime
    status: str | None  # As identity spells it. An enum is None if the message had no text for it.


class Restriction(Event, frozen=True):
    """Changes only the status. It comes from a block, a suspension or a damaged snapshot."""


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
