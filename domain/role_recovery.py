"""Works out how to give a user back the roles that the sync revoked."""

from collections.abc import Sequence
from datetime import datetime
from uuid import UUID

from msgspec import Struct

from domain.entities import SYSTEM, User
from domain.status import ARCHIVED


class Assignment(Struct, frozen=True):
    """A row of `role_assignments`, live or not. `granted_by` and `revoked_by` are None for PIN's code."""

    id: UUID
    user_id: UUID
    role: str
    scope_type: str
    scope_id: UUID | None
    granted_at: datetime | None
    granted_by: str | None
    revoked_at: datetime | None
    revoked_by: str | None
    revoked_in_company: UUID | None

    @property
    def what(self) -> tuple[str, str, UUID | None]:
        return self.role, self.scope_type, self.scope_id


def restoration(
    user: User, assignments: Sequence[Assignment], since: datetime
) -> tuple[list[Assignment], list[Assignment]] | None:
    """Return the roles to grant again and those to revoke, or None if the user is Archived or moved.

    The user gets what it had before the sync first revoked a role after `since`. A default role that
    the sync has granted from then on goes. What people have granted or revoked stands.
    """
    if user.status == ARCHIVED or user.company_id is None:
        return None
    revoked = [
        (each.revoked_at, each)
        for each in assignments
        if each.revoked_at and each.revoked_at >= since
    ]
    taken = [(at, each) for at, each in revoked if each.revoked_by == SYSTEM]
    moment, first = min(taken, key=lambda pair: pair[0])
    if user.company_id != first.revoked_in_company:
        return None

    def is_older(each: Assignment) -> bool:
        return each.granted_at is None or each.granted_at < moment

    refused = {each.what for at, each in revoked if at >= moment and each.revoked_by is None}
    wanted = {each.what: each for _, each in taken if is_older(each) and each.what not in refused}
    live = [each for each in assignments if each.revoked_at is None]
    surplus = [
        each
        for each in live
        if each.granted_by == SYSTEM and not is_older(each) and each.what not in wanted
    ]
    held = {each.what for each in live}
    return [each for what, each in wanted.items() if what not in held], surplus
