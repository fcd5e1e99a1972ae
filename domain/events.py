"""Talent's events in the one shape that the rules see, however they were spelled."""

from datetime import datetime
from enum import StrEnum
from typing import Literal, get_args
from uuid import UUID
from zlib import crc32

from msgspec import Struct

NIL = UUID(int=0)
NO_VERSION = -1  # Below every real version: 0 is a valid first one.

AggregateType = Literal["Tenant", "User"]
AGGREGATE_TYPES: tuple[AggregateType, ...] = get_args(AggregateType)
Aggregate = tuple[AggregateType, UUID]
TalentStatus = Literal["Active", "Blocked", "Deleted"]
CompanyType = Literal["Developer", "Agency"]  # ENUM_NAMES may add more.
Kind = Literal[
    "Upserted", "Blocked", "Unblocked", "Deleted", "Tombstone", "Ignored", "Unknown", "Unreadable"
]
READABLE_KINDS: tuple[Kind, ...] = ("Upserted", "Blocked", "Unblocked", "Deleted")
STATUS_EVENTS: dict[TalentStatus, Kind] = {
    "Active": "Unblocked",
    "Blocked": "Blocked",
    "Deleted": "Deleted",
}

# The canonical fields of each snapshot, with the columns that they fill.
_COMMON_FIELDS = {"Id": "id", "Version": "replica_version", "Status": "status"}
FIELDS: dict[AggregateType, dict[str, str]] = {
    "Tenant": {
        **_COMMON_FIELDS,
        "Name": "name",
        "Type": "type",
        "LogoFileId": "logo_file_id",
        "Requisites.LegalName": "legal_name",
        "Requisites.Inn": "inn",
        "Requisites.Kpp": "kpp",
        "Requisites.Ogrn": "ogrn",
        "Requisites.LegalAddress": "legal_address",
    },
    "User": {
        **_COMMON_FIELDS,
        "TenantId": "company_id",
        "FullName.FirstName": "first_name",
        "FullName.LastName": "last_name",
        "FullName.MiddleName": "middle_name",
        "PhoneNumber": "phone_number",
        "Email": "email",
    },
}


class Code(StrEnum):
    """Why an event cannot apply."""

    COMPANY_NOT_FOUND = "IDENTITY_SYNC_COMPANY_NOT_FOUND"
    PHONE_CONFLICT = "IDENTITY_SYNC_PHONE_CONFLICT"
    UNKNOWN_ENUM = "IDENTITY_SYNC_UNKNOWN_ENUM"
    TYPE_CHANGED = "IDENTITY_SYNC_TYPE_CHANGED"
    ID_CONFLICT = "IDENTITY_SYNC_ID_CONFLICT"
    INVALID_EVENT = "IDENTITY_SYNC_INVALID_EVENT"
    UNKNOWN_FIELD = "IDENTITY_SYNC_UNKNOWN_FIELD"
    UNKNOWN_EVENT = "IDENTITY_SYNC_UNKNOWN_EVENT"
    TOMBSTONE = "IDENTITY_SYNC_TOMBSTONE"
    HELD = "IDENTITY_SYNC_HELD"
    INTERNAL = "IDENTITY_SYNC_INTERNAL"


class Obstacle(Struct, frozen=True, omit_defaults=True):
    """What keeps an event from applying. `detail` never holds personal data."""

    code: Code
    detail: str
    is_retryable: bool = False
    waits_for: str | None = None  # The company's id, or the number, whose change would clear it.
    awaited_id: UUID | None = None  # The aggregate whose next event may clear it.
    needs_schema: bool = False  # The record may be read once the registry gives its schema.
    blocks: bool = False  # The user is blocked for as long as this obstacle stands.


class TenantFields(Struct, frozen=True, omit_defaults=True):
    name: str | None = None
    type: str | None = None
    logo_file_id: UUID | None = None
    legal_name: str | None = None
    inn: str | None = None
    kpp: str | None = None
    ogrn: str | None = None
    legal_address: str | None = None


class UserFields(Struct, frozen=True, gc=False, omit_defaults=True):
    company_id: UUID | None = None
    first_name: str | None = None
    last_name: str | None = None
    middle_name: str | None = None
    phone_number: str | None = None
    email: str | None = None
    phone_unreadable: bool = False  # The snapshot may have a number that we cannot read.


class Mismatch(Struct, frozen=True, gc=False):
    """The paths of a snapshot's unknown members, and the canonical fields that it leaves out."""

    unknown: tuple[str, ...]
    absent: tuple[str, ...]

    @property
    def digests(self) -> tuple[int, ...]:
        """Return a number for each unknown member, the same in any of its spellings."""
        return tuple(crc32(name.replace("_", "").lower().encode()) for name in self.unknown)


class Event(Struct, frozen=True, gc=False, omit_defaults=True):
    """What one record says. If there is a `flaw`, the fields hold as much as could be read."""

    kind: Kind
    aggregate_type: AggregateType
    aggregate_id: UUID = NIL
    id: UUID = NIL
    version: int = NO_VERSION
    occurred_at: datetime | None = None
    status: TalentStatus | None = None
    tenant: TenantFields | None = None
    user: UserFields | None = None
    correlation_id: str | None = None
    traceparent: str | None = None
    flaw: Obstacle | None = None
    mismatch: Mismatch | None = None  # Only a snapshot with an unknown member has one.
    by_key: bool = False  # The payload has no Id, so `aggregate_id` is from the record's key.

    @property
    def aggregate(self) -> Aggregate:
        return self.aggregate_type, self.aggregate_id

    @property
    def is_readable(self) -> bool:
        """Return whether the type, Id and Version are sound, whatever else is wrong with the event."""
        return self.kind in READABLE_KINDS

    @property
    def is_snapshot(self) -> bool:
        return self.kind == "Upserted"
