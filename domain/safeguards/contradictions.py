"""Notices when a skipped event shows that Talent's versions can no longer be trusted."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from domain.companies import CompanyReplica
from domain.entities import Entity, User
from domain.entries import Entry, Outcome, SetAside
from domain.events import NO_VERSION, Code, Event, UserFields
from domain.status import AggregateState
from domain.users import UserReplica

CLOCK_SKEW = timedelta(minutes=5)


def note_applied(entry: Entry, state: AggregateState) -> AggregateState:
    """Remember the highest Version that has applied from Kafka, and when it occurred."""
    if entry.origin != "kafka" or entry.event.version <= state.kafka_version:
        return state
    return replace(state, kafka_version=entry.event.version, kafka_time=_believable_time(entry))


def follow(
    outcome: Outcome, replica: CompanyReplica | UserReplica, version_before: int, aside: SetAside
) -> Outcome:
    """Open or end a contradiction, given a finished entry.

    While one is open, the history keeps Kafka's events for `accept`. It keeps the applied ones too,
    because `accept` would otherwise undo them.
    """
    entry, event, state = outcome.entry, outcome.entry.event, replica.state
    if (highest := state.contradicted) is not None:
        is_newer = (
            outcome.action != "skipped" and event.is_snapshot and event.version > version_before
        )
        # An export may be older than the kept events. Kafka's next snapshot is not.
        if is_newer and not (entry.origin == "import" and event.version < highest):
            replica.state = replace(state, contradicted=None)
            return replace(outcome, ends_contradiction=True)
    elif outcome.reason in ("duplicate", "stale") and _is_out_of_turn(entry, state):
        newest = aside.newest_snapshot()
        names = _disagreements(event, state, replica.row, newest.user if newest else None)
        outcome = replace(outcome, contradicts=names)
    is_open = highest is not None or outcome.contradicts
    if not (is_open and event.is_readable and _is_first_delivery(entry)):
        return outcome
    replica.state = replace(state, contradicted=max(highest or 0, event.version))
    return replace(outcome, is_kept=True)


def rewind_for(entry: Entry, replica: CompanyReplica | UserReplica, aside: SetAside) -> list[Entry]:
    """Lower the versions so that an accepted event comes next, and return the entries that it voids.

    What was set aside before that event is void. What came after it still restricts.
    """
    if entry.state != "pending" and entry.code != Code.INTERNAL:
        return []
    version, state, void = entry.event.version, replica.state, []
    below = max(version - 1, 0)
    state = replace(
        state,
        snapshot=min(state.snapshot, below),
        deletion=min(state.deletion, below) if state.status == "Deleted" else NO_VERSION,
        block_version=min(state.block_version, version - 1),
        version=min(state.version, version - 1),
        kafka_version=min(state.kafka_version, version - 1),
        rewound=True,
    )
    for other in aside.readable.values():
        if other.id < entry.id and other.event.version >= version:
            void.append(other)
        elif other.id > entry.id and not other.is_held_deletion:
            state = state.restricted_by(other.event)
    replica.state = state
    replica.row = replica.row and replace(replica.row, replica_version=state.version)
    return void


def _believable_time(entry: Entry) -> datetime | None:
    """Return when the event occurred, or None if it claims a time in the future."""
    said, received = entry.event.occurred_at, entry.received_at
    return None if said and received and said > received + CLOCK_SKEW else said or received


def _is_first_delivery(entry: Entry) -> bool:
    """Return whether the entry came from Kafka, is no redelivery, and has never been set aside."""
    is_ordinary = (entry.origin, entry.authority, entry.code) == ("kafka", "ordinary", None)
    return is_ordinary and (entry.reuses_id or not entry.repeat)


def _is_out_of_turn(entry: Entry, state: AggregateState) -> bool:
    """Return whether a skipped event is new, so that R1 or R2 cannot explain it away as old."""
    if entry.repeat:
        return entry.reuses_id
    if entry.event.version > state.kafka_version:
        return False  # It is stale only against an import, which may well have overtaken it.
    if state.kafka_time is None:
        return True
    occurred = _believable_time(entry)
    return occurred is not None and occurred >= state.kafka_time


def _disagreements(
    event: Event, state: AggregateState, row: Entity | None, newest_aside: UserFields | None
) -> list[str]:
    """Name the matters in which the event differs from what Talent last said."""
    names = []
    changes_nothing = state.status == "Deleted" and not event.is_snapshot
    if event.status not in (None, state.status) and not changes_nothing:
        names.append("status")
    last = newest_aside or (row if isinstance(row, User) else None)
    if last and (said := event.user):
        if not said.phone_unreadable and said.phone_number != last.phone_number:
            names.append("phone")
        if said.company_id not in (None, last.company_id):
            names.append("company")
    return names
