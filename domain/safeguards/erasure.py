"""An erased user's data stays away, until Talent brings the person back with a newer snapshot (R7)."""

from msgspec.structs import replace

from domain.entities import User
from domain.events import Event
from domain.status import StatusVersions

PERSONAL = ("first_name", "last_name", "middle_name", "phone_number", "email", "email_confirmed_at")


def erased(row: User) -> User:
    return replace(row, version=row.version + 1, **dict.fromkeys(PERSONAL))


def would_bring_back(event: Event, versions: StatusVersions) -> bool:
    """Whether it may hold erased data, and is no newer snapshot of a living user."""
    if versions.erased is None:
        return False
    if not event.is_snapshot:  # The bytes of one that cannot be read would stay in its dead letter.
        return event.flaw is not None and not event.is_readable
    is_alive = event.status in ("Active", "Blocked")
    return not is_alive or event.version <= max(versions.erased, versions.deletion)
