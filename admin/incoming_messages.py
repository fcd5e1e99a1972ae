"""Talent's events in their canonical spelling, for the contract. The reader takes others too."""

from datetime import datetime
from typing import Annotated, Generic, TypeVar
from uuid import UUID

from msgspec import Meta, Struct

from domain.events import CompanyType, TalentStatus

Body = TypeVar("Body")


class Part(Struct, frozen=True, rename="pascal"):
    pass


class Requisites(Part, frozen=True):
    legal_name: str | None = None
    inn: str | None = None
    kpp: str | None = None
    ogrn: str | None = None
    legal_address: str | None = None


class PersonName(Part, frozen=True):
    """At least one of FirstName and LastName is required."""

    first_name: str | None = None
    last_name: str | None = None
    middle_name: str | None = None


class StatusChange(Part, frozen=True):
    """Names the tenant or the user. The EventType says what became of it."""

    id: UUID
    version: Annotated[int, Meta(ge=0, le=2**63 - 1)]


class TenantSnapshot(StatusChange, frozen=True):
    """A tenant's full snapshot. An absent, null or blank field becomes NULL."""

    name: str
    type: CompanyType
    status: TalentStatus
    logo_file_id: UUID | None = None
    requisites: Requisites | None = None


class UserSnapshot(StatusChange, frozen=True):
    """A user's full snapshot. An absent, null or blank field becomes NULL."""

    tenant_id: UUID
    full_name: PersonName
    status: TalentStatus
    phone_number: str | None = None
    email: str | None = None


class Envelope(Part, Generic[Body], frozen=True):
    event_id: UUID
    event_type: str
    occurred_at: datetime
    payload: Body
    correlation_id: str | None = None


SNAPSHOTS = {"Tenant": TenantSnapshot, "User": UserSnapshot}
