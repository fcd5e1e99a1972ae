"""Brings back the blocks and erasures that PIN made after the backup, from PIN's own topics."""

import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from confluent_kafka import Consumer, TopicPartition
from sqlalchemy import Connection

from db import aggregates, audit, entities, entries, incidents, journal, lost_messages, outbox
from db import recovery as progress
from db.bulk import lock
from db.entities import EntityTable
from db.positions import RESTORED
from db.recovery import Offset, Recovery
from domain import lost_messages as rules
from domain.changes import row_changes
from domain.entities import SYSTEM
from domain.events import AGGREGATE_TYPES, AggregateType
from domain.lost_messages import LostMessage, Published
from domain.outgoing import OWN_STATUS_HEADER, version_floor
from domain.status import ARCHIVED
from runtime import kafka
from runtime.settings import Topics
from tasks import erasing, republishing
from tasks.running import one_turn, write_all_but_refused

READ_AT_ONCE = 20_000
CLOCK_MARGIN = timedelta(hours=1)  # A message's time in Kafka is by its producer's clock.

# The headings under which the incident lists entities.
BLOCKED = "Blocked or archived again, as PIN's own"
ERASED = "Erased again"
BY_TALENT = "Talent has restricted these, so check whether PIN had too"
MISSING = "Restricted or erased on PIN's topics, and not in the database"


def read_topics(connection: Connection, recovery: Recovery) -> list[Offset]:
    """Read on in PIN's topics, store the lost messages, and return where the unfinished partitions stand."""
    found: list[Published | None] = []
    with kafka.reader() as reader:
        offsets = recovery.offsets or _first_offsets(reader, recovery.since)
        unread = {(topic, partition): offset for topic, partition, offset in offsets}
        reader.assign([TopicPartition(*each) for each in offsets])
        messages = kafka.read(reader)
        for _ in one_turn():
            if not unread or len(found) == READ_AT_ONCE:
                break
            message = next(messages)
            place = kafka.place_of(message)
            if message.error():  # It marks the partition's end.
                unread.pop(place, None)
            elif place in unread:
                unread[place] = (message.offset() or 0) + 1
                header = dict(kafka.headers_of(message)).get(OWN_STATUS_HEADER)
                own_status = header.decode("latin-1") if header else None
                found.append(rules.read(message.value() or b"", own_status))
    readable = [each for each in found if each]
    lost_messages.add(connection, _lost(connection, readable, recovery.since))
    if not unread:
        lost_messages.remove_usable(connection)
    return [(*place, offset) for place, offset in unread.items()]


def _first_offsets(reader: Consumer, since: datetime) -> list[Offset]:
    """Return where each partition stood before the backup. Leave out those that have had nothing since."""
    topics, start = Topics.load(), max(0, int((since - CLOCK_MARGIN).timestamp() * 1000))
    partitions = [
        TopicPartition(topic, number, start)
        for topic in (topics.pin_companies_topic, topics.pin_users_topic)
        for number in kafka.require_topic(reader, kafka.Errors(), topic)
    ]
    found = reader.offsets_for_times(partitions, timeout=5)
    for each in found:
        if each.error:
            raise kafka.outage(each.error, each.topic)
    return [(each.topic, each.partition, each.offset) for each in found if each.offset >= 0]


def _lost(connection: Connection, found: list[Published], since: datetime) -> list[LostMessage]:
    """Return the messages that this database did not write, and that are newer than its backup.

    A Version above the row's proves that. The time is needed too, since the row's Version has been
    rising again since the restore.
    """
    unknown = progress.unknown_messages(connection, {each.event_id for each in found}, since)
    found = [each for each in found if each.event_id in unknown]
    versions: dict[UUID, int] = {}
    for kind in AGGREGATE_TYPES:
        keys = {each.message.key for each in found if each.message.aggregate_type == kind}
        rows = entities.of_type(kind).read(connection, keys)
        versions |= {key: row.version for key, row in rows.items()}
    return [
        each.message
        for each in found
        if each.message.version > versions.get(each.message.key, 0)
        or each.occurred_at.replace(tzinfo=each.occurred_at.tzinfo or UTC) >= since
    ]


def settle(connection: Connection, page: Sequence[LostMessage], since: datetime) -> None:
    """Apply again what these messages say, and list the entities in the incident.

    An entity that is locked, or that Talent's events have yet to catch up with, is left for later.
    """
    if any(each.may_be_pins for each in page):
        lock(connection, "relay")  # A relay must not send the rows that it has read and we replace.
    lists: dict[str, list[UUID]] = defaultdict(list)
    for kind in AGGREGATE_TYPES:
        if lost := {each.key: each for each in page if each.aggregate_type == kind}:
            _settle(connection, kind, lost, since, lists)
    for heading, keys in lists.items():
        incidents.open_(connection, [RESTORED])
        incidents.amend(connection, RESTORED, f"{heading}: {', '.join(map(str, keys))}.")


def _settle(
    connection: Connection,
    kind: AggregateType,
    lost: dict[UUID, LostMessage],
    since: datetime,
    lists: dict[str, list[UUID]],
) -> None:
    """Settle the lost messages of one type, and add each entity's id to `lists` under its heading."""
    table: EntityTable[Any] = entities.of_type(kind)
    states, busy = aggregates.try_lock(connection, kind, lost)
    rows, locked = table.try_lock(connection, lost)
    later = busy | locked | entries.awaiting_a_task(connection, lost)
    later |= lost_messages.with_retries(connection, lost.keys() - rows.keys())
    # An erasure has to wait until an operator approves the held deletion.
    later |= {key for key, state in states.items() if state.held and lost[key].is_erasure}
    talent_acted = lost_messages.with_status_events(connection, lost, since)

    ready = [key for key in lost if key not in later]
    imposed = {
        key: rules.status_to_impose(lost[key], rows[key], states.get(key), key in talent_acted)
        for key in ready
        if key in rows
    }
    erased = {
        key
        for key, status in imposed.items()
        if lost[key].is_erasure and ARCHIVED in (status, rows[key].status)
    }
    refused: dict[UUID, str] = {}

    def write(keys: Sequence[UUID]) -> None:
        changed = {key: imposed[key] for key in keys if imposed[key] or key in erased}
        before = table.read(connection, changed)
        _impose(connection, table, changed)
        after = table.read(connection, changed)
        changes = {key: row_changes(before[key], row) for key, row in after.items()}
        journal.add(connection, kind, changes, SYSTEM, "recovery")
        if to_erase := erased.intersection(keys):
            _erase(connection, list(to_erase))
        # The relay has withheld their messages, so readers need them as they now stand.
        skipped = republishing.Skipped()
        republishing.publish_again(connection, kind, keys, skipped)
        refused.update(skipped.refused)

    to_write = [key for key, status in imposed.items() if status or lost[key].may_be_pins]
    refused.update(write_all_but_refused(connection, to_write, write))
    for key in ready:
        if key in refused:
            lists[f"Withheld, and tried again, because {refused[key]}"].append(key)
        elif key not in rows:
            lists[MISSING].append(key)
        elif key in erased:
            lists[ERASED].append(key)
        elif imposed[key]:
            lists[BLOCKED].append(key)
        elif rows[key].talent_status or key in talent_acted:
            lists[BY_TALENT].append(key)
    lost_messages.remove(connection, [key for key in ready if key not in refused])


def _impose(
    connection: Connection, table: EntityTable[Any], statuses: dict[UUID, str | None]
) -> None:
    """Drop the entities' unsent messages, which show them as usable, and set PIN's own status."""
    if not statuses:
        return
    outbox.remove(connection, outbox.unsent_of(connection, statuses))
    table.raise_versions(connection, statuses, version_floor(time.time()))
    for key, status in statuses.items():
        if status:
            table.set_own_status(connection, key, status)


def _erase(connection: Connection, ids: list[UUID]) -> None:
    erasing.erase(connection, ids, SYSTEM)
    audit.add(connection, SYSTEM, "erase", "erased again after a restore", {"users": ids})
