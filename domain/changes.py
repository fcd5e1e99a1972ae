"""What a change does to a user or a company: its effects, and the names of the fields and roles.

Previews, `verify`, the journal and the count of mass changes all speak of these same effects.
"""

from collections.abc import Collection
from typing import Literal, NamedTuple
from uuid import UUID

from msgspec import Struct
from msgspec.structs import astuple

from domain.entities import Entity, User
from domain.events import TalentStatus
from domain.status import RESTRICTED

Effect = Literal[
    "created",
    "blocked",
    "unblocked",
    "deleted",
    "restored",
    "moved",
    "phone_changed",
    "phone_lost",
    "roles_granted",
    "roles_revoked",
    "erased",
    # Only a preview has these three, which say why a change would not apply.
    "conflict",
    "refused",
    "held",
]

# The effects that take access away, each with its label in the metrics.
LOSSES: dict[Effect, str] = {
    "blocked": "block",
    "deleted": "deletion",
    "moved": "move",
    "phone_lost": "cleared_phone",
}

_STANDING = {"status", "company_id", "phone_number"}
_BOOKKEEPING = {
    "version",
    "replica_version",
    "local_status",
    "talent_status",
    "last_synced_at",
    "email_confirmed_at",
}


class Changes(Struct, frozen=True, gc=False, omit_defaults=True):
    """What an event or an action changed. It has names and never values, so no personal data."""

    effects: tuple[Effect, ...] = ()
    fields: tuple[str, ...] = ()
    granted: tuple[str, ...] = ()  # The names of roles.
    revoked: tuple[str, ...] = ()

    def then(self, later: "Changes") -> "Changes":
        """Return these changes, followed by the later ones."""
        if self is NO_CHANGES:
            return later
        return Changes(
            tuple(dict.fromkeys(self.effects + later.effects)),
            tuple(dict.fromkeys(self.fields + later.fields)),
            self.granted + later.granted,
            self.revoked + later.revoked,
        )


NO_CHANGES = Changes()


class Standing(NamedTuple):
    """The part of a user or a company that decides who has access."""

    status: TalentStatus
    company_id: UUID | None = None
    phone_number: str | None = None


def standing(row: Entity | None, status: TalentStatus) -> Standing:
    if isinstance(row, User):
        return Standing(status, row.company_id, row.phone_number)
    return Standing(status)


def effects(old: Standing, new: Standing) -> tuple[Effect, ...]:
    """Return the effects of going from `old` to `new`. A deletion hides all the others."""
    if new.status == "Deleted":
        return () if old.status == "Deleted" else ("deleted",)
    found: tuple[Effect, ...] = ()
    if old.status != new.status:
        lifted: Effect = "restored" if old.status == "Deleted" else "unblocked"
        found += ("blocked" if old.status == "Active" else lifted,)
    if old.company_id != new.company_id:
        found += ("moved",)
    if old.phone_number != new.phone_number:
        found += ("phone_changed" if new.phone_number else "phone_lost",)
    return found


def row_changes(
    old: Entity | None, new: Entity, granted: Collection[str] = (), revoked: Collection[str] = ()
) -> Changes:
    """Return what it does to replace the row `old` by `new`, and to grant and revoke those roles."""
    found: tuple[Effect, ...] = ("created",) if old is None else ()
    fields = () if old is None else changed_fields(old, new)
    status = RESTRICTED.get(new.status, "Active")
    if old is None and status != "Active":
        found += effects(Standing("Active"), Standing(status))
    elif old is not None and not _STANDING.isdisjoint(fields):
        before = standing(old, RESTRICTED.get(old.status, "Active"))
        found = effects(before, standing(new, status))
    if granted:
        found += ("roles_granted",)
    if revoked:
        found += ("roles_revoked",)
    return Changes(found, fields, tuple(granted), tuple(revoked))


def changed_fields(old: Entity, new: Entity) -> tuple[str, ...]:
    values = zip(new.__struct_fields__, astuple(old), astuple(new), strict=True)
    return tuple(
        [
            name
            for name, was, now in values
            if was is not now and name not in _BOOKKEEPING and was != now
        ]
    )
