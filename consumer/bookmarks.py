"""A consumer's place in its partitions, and the evidence that Kafka or the database has lost part of it."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager

from confluent_kafka import Consumer, TopicPartition
from msgspec.structs import replace
from sqlalchemy import Connection

from db import counters, incidents, positions, restores
from db.engine import has_news_database, transaction
from db.incidents import Evidence
from db.positions import Partition, Position
from runtime import metrics
from runtime.errors import Outage

LOCK_SECONDS = 60  # Another consumer may hold the same records. Giving up means leaving the group.

_NEWS_RESTORED = Evidence(
    "RESTORED",
    "The news database has gone back in time, or the offsets of its group were moved forward. News reads "
    "again by itself. Close this when `talent-sync status` shows that it has caught up.",
    subject="news",
)
_WENT_BACK = "the database has gone back in time: reading again from where it stands"


class Bookmarks:
    """It outlives a session, so a running consumer remembers what the database had.

    The group's offsets in Kafka remember it for a consumer that was stopped. A restore need not take
    any position back, so the bridge also notes there how many messages had been published.
    """

    def __init__(self, role: str, gap_advice: str) -> None:
        self.role, self.gap_advice, self.is_news = role, gap_advice, role == "news"
        self.stored: dict[Partition, Position] = {}  # What the database must at least have.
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
        """Where to start: the lower of our position and the group's, so an offset reset reads again.

        `kept` are the partitions that the consumer has already, in an incremental rebalance.
        """
        # In this order, each is at least as new as what it is compared with.
        committed = consumer.committed(partitions, timeout=5) if partitions else []
        with self.transaction() as connection:
            stored, published = positions.read(connection, self.role), self._published(connection)
        went_back = published < self.published
        gaps, starts, taken = {}, {}, {}
        for each in committed:
            place, topic_id = (each.topic, each.partition), topic_ids[each.topic]
            first, end = consumer.get_watermark_offsets(each, timeout=5)
            noted_id, _, noted_published = (each.metadata or "").partition(" published ")
            offset = each.offset if not noted_published or noted_id == topic_id else -1
            went_back |= int(noted_published or 0) > published
            went_back |= self._is_behind(stored.get(place), self.stored.get(place), offset)

            ours = stored.get(place) or Position(*place, topic_id, first)
            if loss := _loss(ours, topic_id, first, end):
                detail = f"{self.role}: {loss}, so events may be missing. {self.gap_advice}"
                gaps[place] = Evidence("GAP", detail, f"{self.role} {each.topic}")
                ours = replace(ours, next_offset=first)
            taken[place] = Position(*place, topic_id, ours.next_offset, end, offset)
            starts[place] = max(min(ours.next_offset, offset), first)

        with self.transaction() as connection:
            if went_back and self.is_news and has_news_database():
                incidents.open_(connection, [_NEWS_RESTORED])
            elif went_back:
                restores.notice(connection, self.role)
            incidents.open_(connection, list(gaps.values()))
            # The last owner may have stored one more batch meanwhile.
            for place, newest in positions.read(connection, self.role, locking=taken).items():
                if place in taken and place not in gaps:
                    taken[place] = replace(taken[place], next_offset=newest.next_offset)
            positions.save(connection, self.role, list(taken.values()))
        if taken:
            self.stored = {place: self.stored[place] for place in kept} | taken
        self.published = published
        return starts

    def _is_behind(
        self, ours: Position | None, remembered: Position | None, committed: int
    ) -> bool:
        if ours is None:  # News may be given a new database. The identity tables may not.
            has_read = committed > 0 or (remembered is not None and remembered.next_offset > 0)
            return not self.is_news and has_read
        return committed > max(ours.next_offset, ours.committed_at_joining) or _has_lost(
            ours, remembered
        )

    def advance(
        self, connection: Connection, offsets: Mapping[Partition, int]
    ) -> dict[Partition, int]:
        """In the transaction that stores the records. Returns how far each had been read before."""
        found = positions.read(connection, self.role, locking=offsets)
        for place in offsets:
            ours, known = found.get(place), self.stored[place]
            if ours is None or ours.topic_id != known.topic_id or _has_lost(ours, known):
                raise Outage(_WENT_BACK)
        positions.advance(connection, self.role, offsets)
        return {place: ours.next_offset for place, ours in found.items()}

    def advanced(self, offsets: Mapping[Partition, int]) -> None:
        """Once that transaction has committed."""
        for place, offset in offsets.items():
            if offset > self.stored[place].next_offset:
                self.stored[place] = replace(self.stored[place], next_offset=offset)

    def to_commit(self, offsets: Mapping[Partition, int]) -> list[TopicPartition]:
        if not self.is_news:
            with self.transaction() as connection:
                published = self._published(connection)
            if published < self.published:
                raise Outage(_WENT_BACK)
            self.published = published
        return [
            TopicPartition(
                *place, offset, f"{self.stored[place].topic_id} published {self.published}"
            )
            for place, offset in offsets.items()
        ]

    def _published(self, connection: Connection) -> int:
        return 0 if self.is_news else counters.total(connection, metrics.PUBLISHED.name)


def _has_lost(ours: Position, remembered: Position | None) -> bool:
    if remembered is None or remembered.topic_id != ours.topic_id:
        return False
    return ours.next_offset < remembered.next_offset


def _loss(ours: Position, topic_id: str, first: int, end: int) -> str | None:
    """Gaps between offsets prove nothing, since compaction and transactions leave them too."""
    where = f"partition {ours.partition} of {ours.topic}"
    if ours.topic_id not in (None, topic_id):
        return f"the topic {ours.topic} was made anew"
    if ours.next_offset > end:
        return f"{where} ends at {end}, though it had been read up to {ours.next_offset}"
    if ours.next_offset < first:
        return f"offsets {ours.next_offset} to {first - 1} of {where} were removed before they were read"
    return None
