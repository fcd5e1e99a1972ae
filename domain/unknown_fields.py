"""Keeps a renamed field from erasing its stored value.

A renamed field looks like an absent one, and an absent field becomes NULL. The sign of a renaming
is a member that the sync does not know, and that the aggregate's last snapshot did not have.
"""

from msgspec.structs import replace

from domain.entities import Entity
from domain.events import FIELDS, Code, Event, Obstacle
from domain.status import AggregateState

_MOST_NAMED = 5


def checked(event: Event, row: Entity | None, state: AggregateState) -> Event:
    """Return the event, with the flaw UNKNOWN_FIELD if it may have renamed a field that has a value.

    A row that was adopted, or stored before the sync kept digests, counts as having had no unknown
    member. A needless dead letter can be replayed, but an erased value is gone.
    """
    if row is None or (mismatch := event.mismatch) is None:
        return event
    columns = FIELDS[event.aggregate_type]
    erased = [field for field in mismatch.absent if getattr(row, columns[field]) is not None]
    digests = zip(mismatch.unknown, mismatch.digests, strict=True)
    new = [name for name, digest in digests if digest not in state.unknown_members]
    if not (erased and new):
        return event
    more = f" and {len(new) - _MOST_NAMED} more" if len(new) > _MOST_NAMED else ""
    detail = (
        f"the snapshot leaves out {', '.join(erased)}, and has the new unknown "
        f"{', '.join(new[:_MOST_NAMED])}{more}: set FIELDS or IGNORED_FIELDS"
    )
    if event.user and "PhoneNumber" in erased:  # Otherwise the number would be removed at once.
        event = replace(event, user=replace(event.user, phone_unreadable=True))
    return replace(event, flaw=event.flaw or Obstacle(Code.UNKNOWN_FIELD, detail))
