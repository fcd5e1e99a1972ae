"""What an event changed, by name and never by value, and which changes are losses of access."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple

from domain.entities import Entity, User
from domain.status import ARCHIVED

Loss = Literal["block", "deletion", "move", "cleared_phone"]

_BOOKKEEPING = {
    "version",
    "replica_version",
    "local_status",
    "talent_status",
    "last_synced_at",
    "email_confirmed_at",
}


class Changes(Struct, frozen=True, gc=False, omit_defaults=True):
    """The names of the fields that an event changed, and of the roles that it granted and revoked."""

    fields: tuple[str, ...] = ()
    granted: tuple[str, ...] = ()
    revoked: tuple[str, ...] = ()

    def then(self, later: "Changes") -> "Changes":
        """Return these changes, followed by the later ones."""
        if self is NO_CHANGES:
            return later
        fields = tuple(dict.fromkeys(self.fields + later.fields))
        return Changes(fields, self.granted + later.granted, self.revoked + later.revoked)


NO_CHANGES = Changes()


def changed_fields(old: Entity, new: Entity) -> tuple[str, ...]:
    values = zip(new.__struct_fields__, astuple(old), astuple(new), strict=True)
    return tuple(
        name
        for name, was, now in values
        if was is not now and was != now and name not in _BOOKKEEPING
    )


def losses(old: Entity, new: Entity) -> list[Loss]:
    """Return the ways in which the change from `old` to `new` takes access away."""
    found: list[Loss] = []
    if old.status == ARCHIVED:
        return found
    if new.status == ARCHIVED:
        return ["deletion"]
    if new.status != old.status and new.status in ("Blocked", "Suspended"):
        found.append("block")
    if isinstance(old, User) and isinstance(new, User):
        if old.company_id not in (None, new.company_id):
            found.append("move")
        if old.phone_number and not new.phone_number:
            found.append("cleared_phone")
    return found
