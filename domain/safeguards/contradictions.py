"""When a skipped event shows that Talent's versions can no longer be trusted."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from domain.aside import Aside
from domain.companies import CompanyReplica
from domain.entities import Entity, User
from domain.events import Event, UserFields
from domain.inbox import Entry, Outcome
from domain.status import StatusVersions
from domain.users import UserReplica

CLOCK_SKEW = timedelta(minutes=5)


def believable_time(entry: Entry) -> datetime | None:
    """When the event occurred. A time in the future does not count."""
    said, received = entry.event.occurred_at, entry.received_at
    return None if said and received and said > received + CLOCK_SKEW else said or received


def follow_contradiction(
    outcome: Outcome, replica: CompanyReplica | UserReplica, version_before: int, aside: Aside
) -> Outcome:
    """Open or end one.

    While it is open, Kafka's events are kept: applied ones too, or `accept` would undo them.
    """
    entry, event, versions = outcome.entry, outcome.entry.event, replica.versions
    if (highest := versions.contradicted) is not None:
        is_newer = (
            outcome.action != "skipped" and event.is_snapshot and event.version > version_before
        )
        # An export may be older than what is kept. Kafka's next snapshot is not.
        if is_newer and not (entry.is_imported and event.version < highest):
            replica.versions = replace(versions, contradicted=None)
            return replace(outcome, ends_contradiction=True)
    elif outcome.reason in ("duplicate", "stale") and _is_out_of_turn(entry, versions):
        newest = aside.newest_snapshot()
        names = _disagreements(event, versions, replica.row, newest.user if newest else None)
        outcome = replace(outcome, contradicts=names)
    is_open = highest is not None or outcome.contradicts
    if not (is_open and event.is_readable and entry.is_news_from_kafka):
        return outcome
    replica.versions = replace(versions, contradicted=max(highest or 0, event.version))
    return replace(outcome, is_kept=True)


def _is_out_of_turn(entry: Entry, versions: StatusVersions) -> bool:
    """Whether a skipped event is news that R1 or R2 cannot explain away as old."""
    if entry.repeat:
        return entry.reuses_id
    if entry.event.version > versions.kafka_version:
        return False  # It is stale only against an import, which may well have overtaken it.
    if versions.kafka_time is None:
        return True
    occurred = believable_time(entry)
    return occurred is not None and occurred >= versions.kafka_time


def _disagreements(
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
