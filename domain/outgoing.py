"""PIN's own events, which other contexts read in place of Talent's."""

from datetime import datetime
from typing import Generic, TypeVar
from uuid import UUID

from msgspec import Struct, json

from domain.entities import Company, Entity, Role, User
from domain.events import AggregateType
from domain.status import RESTRICTED

CONTRACT_VERSION = 1
BLOCK_EVENTS = {"UserBlockedKafkaEvent": "Blocked", "CompanySuspendedKafkaEvent": "Suspended"}
OWN_STATUS_HEADER = "OwnStatus"
PUBLISHED_HEADER = "PublishedBefore"

Body = TypeVar("Body")


class Payload(Struct, frozen=True, gc=False, rename="pascal"):
    """The body of an outgoing event. A subclass's name is its `EventType`."""


class CompanyUpsertedKafkaEvent(Payload, frozen=True):
    """A company's full snapshot."""

    company_id: UUID
    name: str
    slug: str
    type: str
    status: str
    logo_file_id: UUID | None
    version: int


class CompanySuspendedKafkaEvent(Payload, frozen=True):
    """A company has become Suspended. Its snapshot follows."""

    company_id: UUID
    reason: str | None
    version: int


class FullName(Struct, frozen=True, gc=False, rename="pascal"):
    first_name: str | None
    last_name: str | None
    middle_name: str | None


class UserUpsertedKafkaEvent(Payload, frozen=True):
    """A user's full snapshot."""

    user_id: UUID
    company_id: UUID | None
    type: str
    status: str
    name: FullName
    phone_number: str | None
    email: str | None
    version: int


class UserBlockedKafkaEvent(Payload, frozen=True):
    """A user has become Blocked. The snapshot follows."""

    user_id: UUID
    version: int


class LiveRole(Struct, frozen=True, gc=False, rename="pascal"):
    role: str
    scope_type: str
    scope_id: UUID | None


class UserAccessChangedKafkaEvent(Payload, frozen=True):
    """All the roles that a user now has, with the Version of the snapshot that it goes with."""

    user_id: UUID
    roles: list[LiveRole]
    version: int


class Envelope(Struct, Generic[Body], frozen=True, rename="pascal"):
    event_id: UUID
    event_type: str
    occurred_at: datetime
    correlation_id: str | None
    contract_version: int
    payload: Body


class Message(Struct, frozen=True, gc=False):
    """A row for the outbox, which adds the EventId and the time."""

    key: bytes
    payload: bytes  # As JSON.
    event_type: str
    own_status: str | None
    correlation_id: str | None
    traceparent: str | None


def message(
    row: Entity, payload: Payload, correlation_id: str | None, traceparent: str | None = None
) -> Message:
    """Return the outbox's row for an event of this entity."""
    key, event_type = row.id.int.to_bytes(16), type(payload).__name__
    return Message(
        key, json.encode(payload), event_type, own_status(row), correlation_id, traceparent
    )


def aggregate_type_of(event_type: str) -> AggregateType:
    return "Tenant" if event_type.startswith("Company") else "User"


def own_status(row: Entity) -> str | None:
    """Return the status that PIN alone gives a restricted entity, or None for a usable one.

    It goes out in a header, so that a restored database can tell PIN's blocks from Talent's.
    """
    return row.local_status or row.status if row.status in RESTRICTED else None


def version_floor(now: float) -> int:
    """Return a Version above any ever published: no counter rises as fast as the time in milliseconds."""
    return int(now * 1000)


def company_upserted(row: Company) -> CompanyUpsertedKafkaEvent:
    return CompanyUpsertedKafkaEvent(
        row.id, row.name, row.slug, row.type, row.status, row.logo_file_id, row.version
    )


def user_upserted(row: User) -> UserUpsertedKafkaEvent:
    name = FullName(row.first_name, row.last_name, row.middle_name)
    return UserUpsertedKafkaEvent(
        row.id, row.company_id, row.type, row.status, name, row.phone_number, row.email, row.version
    )


def access_changed(row: Entity, roles: list[Role]) -> UserAccessChangedKafkaEvent:
    live = [LiveRole(role.role, role.scope_type, role.scope_id) for role in roles]
    if len(live) > 1:
        live.sort(key=lambda each: (each.role, each.scope_type, str(each.scope_id or "")))
    return UserAccessChangedKafkaEvent(row.id, live, row.version)
