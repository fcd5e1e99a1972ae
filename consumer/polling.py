"""The loop of the bridge and of news: a batch from Kafka, one transaction, and then the offsets."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Event

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from sqlalchemy import Connection

from consumer.bookmarks import Bookmarks
from consumer.bursts import Bursts
from db import schema
from db.bulk import BATCH_BYTES
from db.heartbeats import Heartbeat
from db.positions import Partition
from runtime import kafka, tracing
from runtime.errors import Failure, Outage, WrongCall, as_failure
from runtime.logs import log
from runtime.memory import collect_rarely
from runtime.outages import OutageBackoff
from runtime.stopping import exit_now, stop_signal

BATCH_SIZE = 2_000
COMMIT_PERIOD_SECONDS = 0.5
TOPIC_CHECK_SECONDS = 1

AfterCommit = Callable[[], None]


@dataclass(frozen=True)
class Fetched:
    messages: list[Message]
    burst: bool
    read_before: Mapping[Partition, int] = field(default_factory=dict)  # Lower offsets are re-read.
    began_ns: int = 0


@dataclass(frozen=True)
class Subscription:
    group: str
    topics: list[str]
    bookmarks: Bookmarks
    store: Callable[[Connection, Fetched], AfterCommit]
    upkeep: Callable[[Connection], None]  # Called as a session starts, and every few seconds.
    backlog_seconds: Callable[[], float] = lambda: 0  # How far what follows a batch is behind.


def consume(subscription: Subscription) -> None:
    """Run until SIGTERM, and exit. After any failure, start again from where the database stands."""
    stop, backoff = stop_signal(), OutageBackoff()
    heartbeat = Heartbeat(subscription.bookmarks.role)
    collect_rarely()

    def attempt(step: Callable[[], None]) -> float:
        """Returns how long to pause."""
        try:
            kafka.unwrap_callback_error(step)
        except WrongCall:
            raise
        except Exception as error:
            lost = isinstance(error, KafkaException)
            pause = backoff.failed(kafka.outage(error.args[0]) if lost else as_failure(error))
            heartbeat.beat(backoff.trouble)
            return pause
        return 0

    def take_part(leaving: ExitStack) -> None:
        session = _Session(subscription, backoff, heartbeat)
        leaving.callback(session.leave)
        session.run(stop)

    while not stop.is_set():
        with ExitStack() as leaving:
            # The trouble is reported first, since leaving the group may take as long as it lasts.
            pause = attempt(partial(take_part, leaving))
            pause = max(pause, attempt(leaving.close))
        stop.wait(pause)
    heartbeat.stop()
    tracing.flush()
    exit_now()


class _Session:
    """One membership of the consumer group, until a failure or a stop."""

    def __init__(
        self, subscription: Subscription, backoff: OutageBackoff, heartbeat: Heartbeat
    ) -> None:
        self.subscription, self.backoff, self.heartbeat = subscription, backoff, heartbeat
        self.bookmarks = subscription.bookmarks
        self.errors = kafka.Errors()
        self.consumer = kafka.consumer(subscription.group, self.errors)
        self.admin = kafka.admin()
        self.offsets: dict[Partition, int] = {}  # How far this session has stored its partitions.
        self.messages: list[Message] = []  # The batch in hand,
        self.fetched: dict[Partition, int] = {}  # and how far it goes.
        self.began = 0
        self.committed: list[tuple[int, str | None]] = []
        self.committed_at = self.topics_checked_at = 0.0
        self.bursts = Bursts(subscription.backlog_seconds)
        self.joined = False

    def run(self, stop: Event) -> None:
        self._keep_up()  # No use joining the group while the database is away.
        self.consumer.subscribe(
            self.subscription.topics, on_assign=self._assigned, on_revoke=self._revoked
        )
        while not stop.is_set():
            self._fetch()
            if self.fetched:
                self._store()
            if time.monotonic() - self.committed_at >= COMMIT_PERIOD_SECONDS:
                self._commit_offsets()
            if self.heartbeat.due or self.errors.last:
                self._check_health()

    def leave(self) -> None:
        """With a commit unanswered, the client waits until Kafka is back. The heartbeat must go on."""
        with ThreadPoolExecutor(1) as thread:
            closed = thread.submit(kafka.unwrap_callback_error, self.consumer.close)
            while not wait([closed], timeout=1).done:
                self.heartbeat.beat(self.backoff.trouble)
        closed.result()

    def _keep_up(self) -> None:
        with self.bookmarks.transaction() as connection:
            schema.require_current(connection, self.bookmarks.is_news)
            self.subscription.upkeep(connection)
            if self.offsets:
                self.bookmarks.advance(connection, self.offsets)

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        topic_ids = kafka.topic_ids(self.admin, {each.topic for each in partitions})
        starts = self.bookmarks.take_up(consumer, partitions, topic_ids, kept=self.offsets)
        assign = (
            consumer.incremental_assign if kafka.rebalances_incrementally() else consumer.assign
        )
        assign([TopicPartition(*place, offset) for place, offset in starts.items()])
        self.offsets |= starts
        self.committed, self.committed_at = [], 0
        if not self.joined:
            log.info("ready", role=self.bookmarks.role, partitions=len(partitions))
        self.joined = True

    def _revoked(self, _consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """Their part of the batch in hand is for the next owner to store. The rest is still ours."""
        with suppress(Failure):
            self._commit_offsets()
        for each in partitions:
            self.offsets.pop((each.topic, each.partition), None)
            self.fetched.pop((each.topic, each.partition), None)
        self.messages = [each for each in self.messages if kafka.place_of(each) in self.fetched]

    def _fetch(self) -> None:
        """One message at a time, since a batch is bounded by its bytes too."""
        size, message = 0, self.consumer.poll(0.5)
        self.began = time.time_ns()
        while message is not None:
            place, offset = kafka.place_of(message), message.offset() or 0
            if (error := message.error()) is None:
                self.messages.append(message)
                self.fetched[place], size = offset + 1, size + kafka.size_of(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                # The position moves past a transaction's marker, whose removal would look like a gap.
                if offset > self.offsets.get(place, offset):
                    self.fetched[place] = offset
            elif error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:  # The health check names that.
                denied_group = error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED
                raise kafka.outage(error, self.subscription.group if denied_group else place[0])
            if len(self.messages) == BATCH_SIZE or size >= BATCH_BYTES:
                break
            message = self.consumer.poll(max(0, self.bursts.gather_until - time.monotonic()))

    def _store(self) -> None:
        if time.monotonic() - self.topics_checked_at >= TOPIC_CHECK_SECONDS:
            self._refuse_a_new_topic()
        is_burst = self.bursts.is_one(len(self.messages))
        with self.bookmarks.transaction() as connection:
            read_before = self.bookmarks.advance(connection, self.fetched)
            batch = Fetched(self.messages, is_burst, read_before, self.began)
            after_commit = self.subscription.store(connection, batch) if self.messages else None
        self.bookmarks.advanced(self.fetched)
        self.offsets, self.fetched, self.messages = self.offsets | self.fetched, {}, []
        if after_commit:
            after_commit()

    def _refuse_a_new_topic(self) -> None:
        """The client would go on at its old offsets in a topic that was made anew."""
        known = {(place[0], self.bookmarks.stored[place].topic_id) for place in self.offsets}
        for topic, _ in known - kafka.topic_ids(self.admin, {topic for topic, _ in known}).items():
            raise _MadeAnew(f"the Kafka topic {topic} was made anew: reading it from its start")
        self.topics_checked_at = time.monotonic()

    def _commit_offsets(self) -> None:
        offsets = self.bookmarks.to_commit(self.offsets)
        self.committed_at = time.monotonic()
        noted = [(each.offset, each.metadata) for each in offsets]
        if offsets and noted != self.committed:
            self.committed = noted
            with suppress(KafkaException):  # A commit that fails costs only a re-read.
                self.consumer.commit(offsets=offsets, asynchronous=True)

    def _check_health(self) -> None:
        self._keep_up()
        try:
            for topic in self.subscription.topics:
                kafka.require_topic(self.consumer, self.errors, topic)
            self._refuse_a_new_topic()
        except _MadeAnew:
            raise
        except Outage as outage:
            self.backoff.failed(outage)  # The client reconnects by itself.
        else:
            if self.joined:
                self.backoff.succeeded()
        self.errors.last = None
        self.heartbeat.beat(self.backoff.trouble, self._behind())

    def _behind(self) -> int:
        behind = 0
        for place, offset in self.offsets.items():
            _, end = self.consumer.get_watermark_offsets(TopicPartition(*place), cached=True)
            behind += max(0, end - offset)
        return behind


class _MadeAnew(Outage):
    """It ends the session, and the next one opens the incident."""
