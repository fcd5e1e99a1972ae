"""Defines the events of news, and applies them to a replica. These rules use no I/O and no clock."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from uuid import UUID

from msgspec import Struct
from msgspec.structs import replace


class Kind(StrEnum):
    """Names the replica that a message is about. The values are also the metrics' labels."""

    AUTHOR = "author"
    COMPANY = "company"


class Event(Struct, frozen=True):
    """Holds what news takes from a message. No event has a field for a phone or an email."""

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


ACTIVE, BLOCKED, ARCHIVED, SUSPENDED = "Active", "Blocked", "Archived", "Suspended"

AUTHOR_TYPES = frozenset({"Investor", "DeveloperManager", "Agent", "AgencyManager", "PinEmployee"})
UNKNOWN_COMPANY_TYPE = "Unknown"

STATUSES: dict[Kind, dict[str | None, str]] = {
    Kind.AUTHOR: {
        "Invited": ACTIVE,
        "Active": ACTIVE,
        "Blocked": BLOCKED,
        "Archived": ARCHIVED,
        "Deleted": ARCHIVED,
    },
    Kind.COMPANY: {
        "Pending": ACTIVE,
        "Active": ACTIVE,
        "Suspended": SUSPENDED,
        "Archived": SUSPENDED,
    },
}

DISPLAY_NAME_LENGTH, COMPANY_NAME_LENGTH, COMPANY_TYPE_LENGTH = 384, 256, 32


class Author(Struct, frozen=True):
    id: UUID
    display_name: str
    type: str
    company_id: UUID | None
    avatar_file_id: UUID | None
    status: str
    source_version: int
    synced_at: datetime


class Company(Struct, frozen=True):
    id: UUID
    name: str
    type: str
    logo_file_id: UUID | None
    status: str
    source_version: int
    synced_at: datetime


Replica = Author | Company


class Action(StrEnum):
    CREATED = "created"
    UPDATED = "updated"
    STALE = "stale"


class Projected(Struct):
    """Records what one event did, and which of its fields had to be replaced or cut."""

    event: Event
    action: Action
    unknown_enums: list[str] = []
    cut_fields: list[str] = []


def project(replica: Replica | None, events: Iterable[Event]) -> tuple[Replica, list[Projected]]:
    """Apply one author's or one company's events, at least one, in the order they came."""
    outcomes = []
    for event in events:
        if replica is not None and event.version <= replica.source_version:  # INV-REP-001
            outcome = Projected(event, Action.STALE)
        else:
            outcome = Projected(event, Action.CREATED if replica is None else Action.UPDATED)
            replica = _apply(replica, event, outcome)
        outcomes.append(outcome)
    assert replica is not None
    return replica, outcomes


def restricts(kind: Kind, status: str | None) -> bool:
    """Return whether this status blocks, suspends or archives. An unknown status counts as one that does."""
    return STATUSES[kind].get(status) != ACTIVE


def _apply(replica: Replica | None, event: Event, outcome: Projected) -> Replica:
    status = _status(event, outcome)
    if isinstance(event, UserSnapshot):
        return _author(event, status, outcome)
    if isinstance(event, CompanySnapshot):
        return _company(event, status, outcome)
    if replica is None:
        return _placeholder(event, status)
    # `synced_at` is the time of the last snapshot, so a restriction leaves it alone.
    return replace(replica, status=status, source_version=event.version)


def _status(event: Event, outcome: Projected) -> str:
    """Map identity's status to the replica's. An unknown status blocks or suspends."""
    if known := STATUSES[event.kind].get(event.status):
        return known
    if event.kind is Kind.AUTHOR:
        outcome.unknown_enums.append("user_status")
        return BLOCKED
    outcome.unknown_enums.append("company_status")
    return SUSPENDED


def _author(user: UserSnapshot, status: str, outcome: Projected) -> Author:
    name = f"{user.first_name.strip()} {user.last_name.strip()}".strip()
    return Author(
        id=user.id,
        display_name=_cut(name, DISPLAY_NAME_LENGTH, "display_name", outcome),
        type=_author_type(user, outcome),
        company_id=user.company_id,
        avatar_file_id=user.avatar_file_id,
        status=status,
        source_version=user.version,
        synced_at=user.occurred_at,
    )


def _author_type(user: UserSnapshot, outcome: Projected) -> str:
    if user.type in AUTHOR_TYPES:
        return user.type
    # Fall back on the type with the least authority that fits.
    outcome.unknown_enums.append("user_type")
    return "Agent" if user.company_id else "Investor"


def _company(company: CompanySnapshot, status: str, outcome: Projected) -> Company:
    return Company(
        id=company.id,
        name=_cut(company.name, COMPANY_NAME_LENGTH, "name", outcome),
        type=_cut(company.type or UNKNOWN_COMPANY_TYPE, COMPANY_TYPE_LENGTH, "type", outcome),
        logo_file_id=company.logo_file_id,
        status=status,
        source_version=company.version,
        synced_at=company.occurred_at,
    )


def _placeholder(event: Event, status: str) -> Replica:
    """Build a nameless replica for a restriction that came before any snapshot.

    It keeps the restriction's version, so that an older snapshot cannot undo the restriction.
    """
    version, synced_at = event.version, event.occurred_at
    if event.kind is Kind.AUTHOR:
        return Author(event.id, "", "Investor", None, None, status, version, synced_at)
    return Company(event.id, "", UNKNOWN_COMPANY_TYPE, None, status, version, synced_at)


def _cut(text: str, length: int, field: str, outcome: Projected) -> str:
    if len(text) > length:
        outcome.cut_fields.append(field)
    return text[:length]
