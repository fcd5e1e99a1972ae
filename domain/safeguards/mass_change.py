"""Counts losses of access, and holds the worst ones when a bad release of Talent causes too many."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from uuid import UUID

from msgspec.structs import replace

from domain.companies import CompanyReplica
from domain.entities import User
from domain.entries import Entry, SetAside
from domain.events import Code, Event, Obstacle
from domain.status import ARCHIVED
from domain.users import UserReplica


@dataclass
class LossCount:
    """The users and companies that have lost access lately, as one task sees and extends it."""

    is_over_limit: bool  # Whether a MASS_CHANGE incident is open, or must be opened.
    room: int = 0  # How many more may lose access.
    counted: set[UUID] = field(default_factory=set)
    companies_in_use: Collection[UUID] = ()  # The task's companies that have a signed-in user.
    added: list[UUID] = field(default_factory=list)

    def concerns(self, replica: CompanyReplica | UserReplica) -> bool:
        """Return whether anyone has access to lose through this user or company."""
        if isinstance(replica, UserReplica):
            return has_signed_in(replica.row)
        return replica.row is not None and replica.row.id in self.companies_in_use

    def has_room_for(self, key: UUID) -> bool:
        return not self.is_over_limit and (key in self.counted or self.room > 0)

    def add(self, key: UUID) -> None:
        """Count a loss. Each user or company counts once."""
        if not self.has_room_for(key):
            self.is_over_limit = True
            return
        self.room -= key not in self.counted
        self.counted.add(key)
        self.added.append(key)


def has_signed_in(row: User | None) -> bool:
    if row is None or row.status == ARCHIVED:
        return False
    return (row.local_status or row.status) == "Active"


def may_be_held(event: Event) -> bool:
    return event.status == "Deleted" or _has_no_phone(event)


def hold(
    entry: Entry,
    resent: Sequence[Entry],
    replica: CompanyReplica | UserReplica,
    count: LossCount | None,
) -> Obstacle | None:
    """Hold a deletion or a cleared phone in a mass change, and return why. The rest of it applies.

    Talent's correction could not undo those two. `resent` has the dead letters that the entry
    replaces: sending a held event again does not approve it. Only an operator's replay does.
    """
    if not (count or resent or entry.code):
        return None
    was_held = any(each.code == Code.HELD for each in resent or [entry])
    is_approved = entry.code == Code.HELD and entry.state == "replayed"
    event, key = entry.event, entry.event.aggregate_id
    if is_approved or not isinstance(replica, UserReplica) or not (row := replica.row):
        return None
    if not (was_held or (count and count.concerns(replica) and not count.has_room_for(key))):
        return None
    # Once another user claims the number, its next owner could sign in to a held account.
    if row.status == ARCHIVED or key in replica.related.claimed:
        return None
    if event.status == replica.state.restricted_by(event).status == "Deleted":
        detail = "this deletion is part of a mass change, so it only blocks until a person agrees"
    elif row.phone_number and _has_no_phone(event):
        detail = (
            "this snapshot has no PhoneNumber and is part of a mass change, so a person must agree"
        )
    else:
        return None
    if event.status == "Deleted":
        replica.set_state(replace(replica.state, held=True), event)
    elif event.user:  # The snapshot still blocks and moves, but takes no number away.
        replica.apply_restrictions(replace(event, user=replace(event.user, phone_unreadable=True)))
    return Obstacle(Code.HELD, detail, waits_for=str(key))


def end_hold_if_over(replica: CompanyReplica | UserReplica, aside: SetAside) -> None:
    """Lift the block of a held deletion whose dead letter has been closed."""
    if replica.state.held and not aside.held_deletions():
        replica.set_state(replace(replica.state, held=False))


def _has_no_phone(event: Event) -> bool:
    return event.user is not None and not (event.user.phone_number or event.user.phone_unreadable)
