"""Tracks how far a consumer has read, and detects that Kafka or the database has lost data."""

import re
import secrets
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient
from msgspec.structs import replace
from sqlalchemy import Connection

from db import counters, incidents, positions
from db.engine import has_news_database, transaction
from db.incidents import Evidence
from db.positions import Partition, Position
from runtime import kafka, metrics
from runtime.errors import Outage
from runtime.kafka import NO_EPOCH, NO_TOPIC_ID, is_another_topic

# Wait this long for a lock. Another consumer may be storing the same records, and giving up would
# mean leaving the group.
LOCK_SECONDS = 60

_NEWS_RESTORED = Evidence(
    "RESTORED",
    "The news database has gone back in time. News reads again by itself. Close this when "
    "`talent-sync status` shows that it has caught up.",
    subject="news",
)
_WENT_BACK = "the database has gone back in time: reading again from where it stands"
# The metadata that we commit with each offset. Release 0.2.0 wrote no mark.
_NOTE = re.compile(r"((?P<mark>\S+) )?(?P<topic_id>\S+) published (?P<published>[0-9]+)")


class PositionTracker:
    """Keeps one role's positions in the database, and notices when they have gone back.

    The tracker outlives a group session, so a running consumer remembers what the database had. For
    a consumer that was stopped, the group's offsets in Kafka remember it. A restore may leave every
    position unchanged, so the bridge also commits the number of published messages with its
    offsets.
    """

    def __init__(self, role: str, gap_advice: str) -> None:
        self.role, self.gap_advice = role, gap_advice
        self.is_news = role == "news"
        self.stored: dict[Partition, Position] = {}  # The database must have at least these.
        self.published = 0

    def transaction(self) -> AbstractContextManager[Connection]:
        return transaction(news=self.is_news, lock_seconds=LOCK_SECONDS)

    def take_up(
        self,
        consumer: Consumer,
        admin: AdminClient,
        partitions: list[TopicPartition],
        kept: Collection[Partition],
    ) -> list[TopicPartition]:
        """Start reading newly assigned partitions, and return the first offset to read in each.

        That offset is the lower of our position and the group's, so resetting the group's offsets
        makes the consumer read again. A gap in Kafka or a restored database opens an incident.

        `kept` names the partitions that the consumer keeps through an incremental rebalance.
        """
        topic_ids = kafka.topic_ids(admin, {each.topic for each in partitions})
        # Read Kafka's offsets first. The database, read afterwards, must then be at least as far.
        committed = consumer.committed(partitions, timeout=5) if partitions else []
        with self.transaction() as connection:
            stored = positions.read(connection, self.role)
            published = self._count_published(connection)
        epochs = kafka.leader_epochs(admin, [(each.topic, each.partition) for each in committed])
        truncations = _find_truncations(stored, epochs, topic_ids)
        marks = {each.mark for each in stored.values() if each.mark}
        went_back = published < self.published
        gaps, starts, taken = {}, [], {}
        for each in committed:
            partition, topic_id = (each.topic, each.partition), topic_ids[each.topic]
            first, end = consumer.get_watermark_offsets(each, timeout=5)
            note = _NOTE.fullmatch(each.metadata or "")
            offset = -1 if note and is_another_topic(note["topic_id"], topic_id) else each.offset
            # What another program or another deployment commits says nothing about this database.
            # A database that has no mark yet cannot tell deployments apart.
            our_offset = -1
            if note and (note["mark"] in marks or not marks):
                our_offset = offset
                went_back |= int(note["published"]) > published
            remembered = self.stored.get(partition)
            went_back |= self._database_is_behind(stored.get(partition), remembered, our_offset)

            position = stored.get(partition) or Position(*partition, topic_id, first)
            next_offset = position.next_offset
            if gap := _find_gap(position, topic_id, first, end, truncations.get(partition)):
                loss, next_offset = gap
                detail = f"{self.role}: {loss}, so events may be missing. {self.gap_advice}"
                gaps[partition] = Evidence("GAP", detail, f"{self.role} {each.topic}")
            taken[partition] = Position(
                *partition,
                position.topic_id if topic_id == NO_TOPIC_ID else topic_id,
                next_offset,
                end,
                offset,
                epochs[partition],
                position.mark or secrets.token_hex(6),
            )
            # With the epoch, librdkafka notices a truncation even before it has fetched a record.
            start = max(min(next_offset, offset), first)
            starts.append(TopicPartition(*partition, start, leader_epoch=epochs[partition]))

        with self.transaction() as connection:
            if went_back and self.is_news and has_news_database():
                incidents.open_(connection, [_NEWS_RESTORED])
            elif went_back:
                positions.note_restore(connection, self.role)
            incidents.open_(connection, list(gaps.values()))
            # The partition's previous owner may have stored one more batch meanwhile.
            for partition, newest in positions.read(connection, self.role, locking=taken).items():
                if partition in taken and partition not in gaps:
                    taken[partition] = replace(
                        taken[partition],
                        next_offset=newest.next_offset,
                        leader_epoch=max(newest.leader_epoch, epochs[partition]),
                    )
            positions.save(connection, self.role, list(taken.values()))
        if taken:
            self.stored = {partition: self.stored[partition] for partition in kept} | taken
        self.published = published
        return starts

    def _database_is_behind(
        self, position: Position | None, remembered: Position | None, committed: int
    ) -> bool:
        """Return whether the stored position is behind Kafka's offset or the one that we remember."""
        if position is None:  # News may be given a new database. The identity tables may not.
            has_read = committed > 0 or (remembered is not None and remembered.next_offset > 0)
            return not self.is_news and has_read
        if committed > max(position.next_offset, position.committed_at_joining):
            return True
        # Under a newer leader, another instance may have gone back because the log was truncated.
        return (
            remembered is not None
            and not is_another_topic(position.topic_id, remembered.topic_id)
            and position.leader_epoch <= remembered.leader_epoch
            and position.next_offset < remembered.next_offset
        )

    def advance(
        self,
        connection: Connection,
        offsets: Mapping[Partition, int],
        epochs: Mapping[Partition, int],
    ) -> dict[Partition, int]:
        """Save new offsets with their records' epochs, and return how far each had been read before.

        Call this in the transaction that stores the records. Raise an Outage if the database has
        gone back in time.
        """
        found = positions.read(connection, self.role, locking=offsets)
        for partition in offsets:
            saved, known = found.get(partition), self.stored[partition]
            if (
                saved is None
                or is_another_topic(saved.topic_id, known.topic_id)
                or saved.next_offset < known.next_offset
            ):
                raise Outage(_WENT_BACK)
        positions.advance(connection, self.role, offsets, epochs)
        return {partition: position.next_offset for partition, position in found.items()}

    def advanced(self, offsets: Mapping[Partition, int], epochs: Mapping[Partition, int]) -> None:
        """Remember the new offsets, once the transaction that saved them has committed."""
        for partition, offset in offsets.items():
            known = self.stored[partition]
            self.stored[partition] = replace(
                known,
                next_offset=max(known.next_offset, offset),
                leader_epoch=max(known.leader_epoch, epochs.get(partition, NO_EPOCH)),
            )

    def offsets_to_commit(self, offsets: Mapping[Partition, int]) -> list[TopicPartition]:
        """Return the offsets for Kafka, each with a `_NOTE` as its metadata."""
        if not self.is_news:
            with self.transaction() as connection:
                published = self._count_published(connection)
            if published < self.published:
                raise Outage(_WENT_BACK)
            self.published = published
        notes = {
            partition: f"{each.mark} {each.topic_id or NO_TOPIC_ID} published {self.published}"
            for partition, each in self.stored.items()
        }
        return [TopicPartition(*place, offset, notes[place]) for place, offset in offsets.items()]

    def _count_published(self, connection: Connection) -> int:
        return 0 if self.is_news else counters.total(connection, metrics.PUBLISHED.name)


def _find_truncations(
    stored: Mapping[Partition, Position],
    epochs: Mapping[Partition, int],
    topic_ids: Mapping[str, str],
) -> dict[Partition, int]:
    """Ask Kafka about the partitions that have had a new leader, which may lack what we have read."""
    return kafka.find_truncations(
        [
            TopicPartition(*place, each.next_offset, leader_epoch=each.leader_epoch)
            for place, epoch in epochs.items()
            if (each := stored.get(place))
            and each.next_offset
            and each.leader_epoch not in (NO_EPOCH, epoch)
            and not is_another_topic(each.topic_id, topic_ids[each.topic])
        ]
    )


def _find_gap(
    position: Position, topic_id: str, first: int, end: int, truncated_at: int | None
) -> tuple[str, int] | None:
    """Describe what Kafka has lost at this position, if anything, and give the offset to go on from.

    Missing offsets between two records prove nothing: compaction and transactions leave those too.
    """
    where, read_to = f"partition {position.partition} of {position.topic}", position.next_offset
    if is_another_topic(position.topic_id, topic_id):
        return f"the topic {position.topic} was made anew", first
    if truncated_at is not None:
        loss = f"{where} was cut back to {truncated_at} after it had been read up to {read_to}"
        return loss, truncated_at
    if read_to > end:
        return f"{where} ends at {end}, though it had been read up to {read_to}", first
    if read_to < first:
        loss = f"offsets {read_to} to {first - 1} of {where} were removed before they were read"
        return loss, first
    return None
