"""Keeps an erased user's data away, until Talent brings the person back with a newer snapshot."""

from msgspec.structs import replace

from domain.companies import CompanyReplica
from domain.entries import Entry, Outcome, Retries, SetAside, finish, set_aside
from domain.events import Event
from domain.status import AggregateState
from domain.users import UserReplica

PERSONAL = ("first_name", "last_name", "middle_name", "phone_number", "email", "email_confirmed_at")


def would_bring_back(event: Event, state: AggregateState) -> bool:
    """Return whether the event may hold erased data, and is no newer snapshot of a living user."""
    if state.erased is None:
        return False
    if not event.is_snapshot:  # An unreadable record's bytes would stay in its dead letter.
        return event.flaw is not None and not event.is_readable
    is_alive = event.status in ("Active", "Blocked")
    return not is_alive or event.version <= max(state.erased, state.deletion)


def erased_state(state: AggregateState, highest: int) -> AggregateState:
    """Return the state with its personal data gone, up to and including the Version `highest`."""
    heard = tuple(replace(each, event=None) for each in state.heard)
    return replace(state, erased=highest, heard=heard)


def keep_out(
    entry: Entry, replica: CompanyReplica | UserReplica, aside: SetAside, retries: Retries
) -> Outcome | None:
    """Return the outcome of an entry that must not be stored whole. Its block or deletion still applies.

    It is skipped, unless it may hide a block. It is then a dead letter without its data.
    """
    event, state = entry.event, replica.state
    if not would_bring_back(event, state):
        return None
    if event.is_readable:
        replica.apply_restrictions(replace(event, user=None))
    elif aside.newest_snapshot():  # It waits to bring the user back, so the data is here anyway.
        return None
    is_old = entry.repeat or entry.authority == "reread" or 0 <= event.version <= state.version
    if is_old or event.status or not event.flaw or state.status != "Active":
        return finish(entry, "skipped", "erased")
    blank = replace(event, kind="Unreadable", user=None, mismatch=None)
    return replace(
        set_aside(replace(entry, event=blank), event.flaw, None, retries), reason="erased"
    )
