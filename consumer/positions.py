"""Tracks how far a consumer has read, and detects that Kafka or the database has lost data."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager

from confluent_kafka import Consumer, TopicPartition
from msgspec.structs import replace
from sqlalchemy import Connection

from db import counters, incidents, positions
from db.engine import has_news_database, transaction
from db.incidents import Evidence
from db.positions import Partition, Position
from runtime import metrics
from runtime.errors import Outage

# Wait this long for a lock. Another consumer may be storing the same records, and giving up would
# mean leaving the group.
LOCK_SECONDS = 60

_NEWS_RESTORED = Evidence(
    "RESTORED",
    "The news database has gone back in time, or the offsets of its group were moved forward. News reads "
    "again by itself. Close this when `talent-sync status` shows that it has caught up.",
    subject="news",
)
_WENT_BACK = "the database has gone back in time: reading again from where it stands"


class PositionTracker:
    """Keeps one role's positions in the database, and notices when they have gone back.

    The tracker outlives a group session, so a running consumer remembers what the database had. For
    a consumer that was stopped, the group's offsets in Kafka remember it. A restore may leave every
    position unchanged, so the bridge also commits the number of published messages with its
    offsets.
    """

    def __init__(self, role: str, gap_advice: str) -> None:
        self.role, self.gap_advice, self.is_news = role, gap_advice, role == "news"
        self.stored: dict[Partition, Position] = {}  # The database must have at least these.
        self.published = 0

    def transaction(self) -> AbstractContextManager[Connection]:
        return transaction(news=self.is_news, lock_seconds=LOCK_SECONDS)

    def take_up(
        self,
        consumer: Consumer,
        partitions: list[TopicPartition],
        topic_ids: Mapping[str, str],
        kept: Collection[Partition],
    ) -> dict[Partition, int]:
        """Start reading newly assigned partitions, and return the first offset to read in each.

        That offset is the lower of our position and the group's, so resetting the group's offsets
        makes the consumer read again. A gap in Kafka or a restored database opens an incident.

        `kept` names the partitions that the consumer keeps through an incremental rebalance.
        """
        # Read Kafka's offsets first. The database, read afterwards, must then be at least as far.
        committed = consumer.committed(partitions, timeout=5) if partitions else []
        with self.transaction() as connection:
            stored = positions.read(connection, self.role)
            published = self._count_published(connection)
        went_back = published < self.published
        gaps, starts, taken = {}, {}, {}
        for each in committed:
            partition, topic_id = (each.topic, each.partition), topic_ids[each.topic]
            first, end = consumer.get_watermark_offsets(each, timeout=5)
            noted_id, _, noted_published = (each.metadata or "").partition(" published ")
            offset = each.offset if not noted_published or noted_id == topic_id else -1
            went_back |= int(noted_published or 0) > published
            went_back |= self._database_is_behind(
                stored.get(partition), self.stored.get(partition), offset
            )

            position = stored.get(partition) or Position(*partition, topic_id, first)
            if loss := _describe_gap(position, topic_id, first, end):
                detail = f"{self.role}: {loss}, so events may be missing. {self.gap_advice}"
                gaps[partition] = Evidence("GAP", detail, f"{self.role} {each.topic}")
                position = replace(position, next_offset=first)
            taken[partition] = Position(*partition, topic_id, position.next_offset, end, offset)
            starts[partition] = max(min(position.next_offset, offset), first)

        with self.transaction() as connection:
            if went_back and self.is_news and has_news_database():
                incidents.open_(connection, [_NEWS_RESTORED])
            elif went_back:
                positions.note_restore(connection, self.role)
            incidents.open_(connection, list(gaps.values()))
            # The partition's previous owner may have stored one more batch meanwhile.
            for partition, newest in positions.read(connection, self.role, locking=taken).items():
                if partition in taken and partition not in gaps:
                    taken[partition] = replace(taken[partition], next_offset=newest.next_offset)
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
        is_behind_kafka = committed > max(position.next_offset, position.committed_at_joining)
        return is_behind_kafka or _has_gone_back(position, remembered)

    def advance(
        self, connection: Connection, offsets: Mapping[Partition, int]
    ) -> dict[Partition, int]:
        """Save new offsets, and return how far each partition had been read before.

        Call this in the transaction that stores the records. Raise an Outage if the database has
        gone back in time.
        """
        found = positions.read(connection, self.role, locking=offsets)
        for partition in offsets:
            saved, known = found.get(partition), self.stored[partition]
            if saved is None or saved.topic_id != known.topic_id or _has_gone_back(saved, known):
                raise Outage(_WENT_BACK)
        positions.advance(connection, self.role, offsets)
        return {partition: position.next_offset for partition, position in found.items()}

    def advanced(self, offsets: Mapping[Partition, int]) -> None:
        """Remember the new offsets, once the transaction that saved them has committed."""
        for partition, offset in offsets.items():
            if offset > self.stored[partition].next_offset:
                self.stored[partition] = replace(self.stored[partition], next_offset=offset)

    def offsets_to_commit(self, offsets: Mapping[Partition, int]) -> list[TopicPartition]:
        """Return the offsets for Kafka, each with its topic id and the published count as metadata."""
        if not self.is_news:
            with self.transaction() as connection:
                published = self._count_published(connection)
            if published < self.published:
                raise Outage(_WENT_BACK)
            self.published = published
        return [
            TopicPartition(
                *partition, offset, f"{self.stored[partition].topic_id} published {self.published}"
            )
            for partition, offset in offsets.items()
        ]

    def _count_published(self, connection: Connection) -> int:
        return 0 if self.is_news else counters.total(connection, metrics.PUBLISHED.name)


def _has_gone_back(position: Position, remembered: Position | None) -> bool:
    """Return whether the position is lower than the one that we remember for the same topic."""
    if remembered is None or remembered.topic_id != position.topic_id:
        return False
    return position.next_offset < remembered.next_offset


def _describe_gap(position: Position, topic_id: str, first: int, end: int) -> str | None:
    """Describe the records that Kafka has lost at this position, or return None if it has lost none.

    Missing offsets between two records prove nothing: compaction and transactions leave those too.
    """
    where = f"partition {position.partition} of {position.topic}"
    if position.topic_id not in (None, topic_id):
        return f"the topic {position.topic} was made anew"
    if position.next_offset > end:
        return f"{where} ends at {end}, though it had been read up to {position.next_offset}"
    if position.next_offset < first:
        return f"offsets {position.next_offset} to {first - 1} of {where} were removed before they were read"
    return None
