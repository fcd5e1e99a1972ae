"""When a skipped event shows that Talent's versions can no longer be trusted."""

from datetime import datetime, timedelta

from domain.entities import Entity, User
from domain.events import Event, UserFields
from domain.inbox import Entry
from domain.status import StatusVersions

CLOCK_SKEW = timedelta(minutes=5)


def believable_time(entry: Entry) -> datetime | None:
    """When the event occurred. A time in the future does not count."""
    said, received = entry.event.occurred_at, entry.received_at
    return None if said and received and said > received + CLOCK_SKEW else said or received


def is_out_of_turn(entry: Entry, versions: StatusVersions) -> bool:
    """Whether a skipped event is news that R1 or R2 cannot explain away as old."""
    if entry.repeat:
        return entry.reuses_id
    if entry.event.version > versions.kafka_version:
        return False  # It is stale only against an import, which may well have overtaken it.
    if versions.kafka_time is None:
        return True
    occurred = believable_time(entry)
    return occurred is not None and occurred >= versions.kafka_time


def disagreements(
    event: Event, versions: StatusVersions, row: Entity | None, aside: UserFields | None
) -> list[str]:
    """Where it differs from what Talent last said. `aside` is the newest set-aside snapshot, if any."""
    names = []
    changes_nothing = versions.status == "Deleted" and not event.is_snapshot
    if event.status not in (None, versions.status) and not changes_nothing:
        names.append("status")
    last = aside or (row if isinstance(row, User) else None)
    if last and (said := event.user):
        if not said.phone_unreadable and said.phone_number != last.phone_number:
            names.append("phone")
        if said.company_id not in (None, last.company_id):
            names.append("company")
    return names
