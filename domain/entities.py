"""The columns of PIN's rows that the sync reads or owns. The sync writes no other column (R5)."""

from datetime import datetime
from uuid import UUID

from msgspec import Struct

SYNC_SOURCE = "TalentIdentity"
SYSTEM = "system"  # The actor of what the sync does by itself.


class Entity(Struct, frozen=True, gc=False, kw_only=True):
    id: UUID
    type: str
    status: str
    local_status: str | None = None
    talent_status: str | None = None  # Blocked or Deleted, while Talent restricts it.
    sync_source: str | None = SYNC_SOURCE
    replica_version: int | None = None  # Talent's version.
    version: int = 0  # PIN's own counter: the Version of the entity's last outgoing message.


class Company(Entity, frozen=True, kw_only=True):
    name: str
    slug: str
    logo_file_id: UUID | None = None
    legal_name: str | None = None
    inn: str | None = None
    kpp: str | None = None
    ogrn: str | None = None
    legal_address: str | None = None
    suspension_reason: str | None = None
    last_synced_at: datetime | None = None


class User(Entity, frozen=True, kw_only=True):
    company_id: UUID | None = None
    first_name: str | None = None
    last_name: str | None = None
    middle_name: str | None = None
    phone_number: str | None = None
    email: str | None = None
    email_confirmed_at: datetime | None = None


class RoleChange(Struct, frozen=True, gc=False):
    """The cause and the circumstances of a grant or a revocation, for `roles restore`."""

    event_id: UUID | None = None
    company_id: UUID | None = None  # The user's company before the change.
    step: int = 0  # Its place among this user's changes in one transaction.


class Role(Struct, frozen=True, gc=False):
    user_id: UUID
    role: str
    scope_type: str
    scope_id: UUID | None
    id: UUID | None = None  # None until it is stored.
    # These two are set only for a change that is yet to be stored.
    granted: RoleChange | None = None
    revoked: RoleChange | None = None


class Holder(Struct, frozen=True, gc=False):
    """The user, not Archived, who has a number."""

    id: UUID
    phone_number: str
    from_talent: bool
