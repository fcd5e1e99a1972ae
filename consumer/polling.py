"""Runs the loop of the bridge and of news: fetch a batch, store it, then commit the offsets."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from threading import Event

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition
from sqlalchemy import Connection

from consumer.bursts import BurstDetector
from consumer.positions import PositionTracker
from db import positions, sequences
from db.bulk import BATCH_BYTES
from db.heartbeats import Heartbeat
from db.positions import Partition
from runtime import kafka, tracing
from runtime.errors import Failure, Outage, WrongCall, as_failure
from runtime.lifecycle import exit_now, stop_signal, tune_garbage_collector
from runtime.logs import log
from runtime.outages import OutageBackoff
from runtime.settings import Kafka

BATCH_SIZE = 4_000
COMMIT_PERIOD_SECONDS = 0.5
TOPIC_CHECK_SECONDS = 1
UNREAD_SECONDS = 30  # A rebalance, even after a kill, leaves a partition unread for less than this.

AfterCommit = Callable[[], None]


@dataclass(frozen=True)
class Fetched:
    """Holds one batch of Kafka messages, ready to be stored."""

    messages: list[Message]
    burst: bool
    # A message below its partition's offset here has been read before.
    read_before: Mapping[Partition, int] = field(default_factory=dict)
    began_ns: int = 0
    is_in_backlog: bool = False  # Whether Kafka has at least another whole batch.


@dataclass(frozen=True)
class Subscription:
    """Tells the loop what to read, and how to store it."""

    group: str
    topics: list[str]
    positions: PositionTracker
    store: Callable[[Connection, Fetched], AfterCommit]
    upkeep: Callable[[Connection], None]  # Runs as a session starts, and then every few seconds.
    backlog_seconds: Callable[[], float] = lambda: 0  # Tells how far the workers are behind.
    # Runs when no message has come, and as a session ends.
    flush: Callable[[], None] = lambda: None


def consume(subscription: Subscription) -> None:
    """Consume until SIGTERM, then exit. After any failure, start again from the stored positions."""
    stop, backoff = stop_signal(), OutageBackoff()
    heartbeat = Heartbeat(subscription.positions.role)
    tune_garbage_collector()

    def attempt(step: Callable[[], None]) -> float:
        """Run `step` and report its failure, if any. Return how many seconds to pause."""
        try:
            kafka.unwrap_callback_error(step)
        except WrongCall:
            raise
        except Exception as error:
            of_kafka = isinstance(error, KafkaException)
            pause = backoff.failed(kafka.outage(error.args[0]) if of_kafka else as_failure(error))
            heartbeat.beat(backoff.trouble)
            return pause
        return 0

    def run_session(leaving: ExitStack) -> None:
        session = _Session(subscription, backoff, heartbeat)
        leaving.callback(session.leave)
        leaving.callback(subscription.flush)
        session.run(stop)

    while not stop.is_set():
        with ExitStack() as leaving:
            # Report a failure first, because leaving the group may block until Kafka is back.
            pause = attempt(partial(run_session, leaving))
            pause = max(pause, attempt(leaving.close))
        stop.wait(pause)
    heartbeat.stop()
    tracing.flush()
    exit_now()


class _Session:
    """Reads as one member of the consumer group, until a failure or a stop."""

    def __init__(
        self, subscription: Subscription, backoff: OutageBackoff, heartbeat: Heartbeat
    ) -> None:
        self.subscription, self.backoff, self.heartbeat = subscription, backoff, heartbeat
        self.positions = subscription.positions
        self.settings = Kafka.current()
        self.errors = kafka.Errors()
        self.consumer = kafka.consumer(subscription.group, self.errors)
        self.admin = kafka.admin()
        self.offsets: dict[Partition, int] = {}  # How far this session has stored its partitions.
        self.messages: list[Message] = []  # The batch that is not stored yet.
        self.fetched: dict[Partition, int] = {}  # How far that batch goes in each partition.
        self.last: dict[Partition, Message] = {}  # Its last message in each, for the leader epoch.
        self.seen_at: dict[Partition, float] = {}  # When this session learned of each partition.
        self.began_ns = 0
        self.committed: list[tuple[int, str | None]] = []
        self.committed_at = self.topics_checked_at = 0.0
        self.bursts = BurstDetector(subscription.backlog_seconds)
        self.joined = False

    def run(self, stop: Event) -> None:
        """Join the group, and store one batch after another until `stop` is set."""
        self._run_upkeep()  # Do not join the group while the database is down.
        self.consumer.subscribe(
            self.subscription.topics, on_assign=self._on_assign, on_revoke=self._on_revoke
        )
        while not stop.is_set():
            self._fetch()
            if not self.messages:
                self.subscription.flush()
            if self.fetched:
                self._store()
            if time.monotonic() - self.committed_at >= COMMIT_PERIOD_SECONDS:
                self._commit_offsets()
            if self.heartbeat.due or self.errors.last:
                self._check_health()

    def leave(self) -> None:
        """Close the consumer in another thread, and keep writing the heartbeat meanwhile.

        If a commit is still unanswered, `close` blocks until Kafka is back. For a consumer whose
        password is out of date that is never, so it is left behind.
        """
        thread = ThreadPoolExecutor(1)
        closed = thread.submit(kafka.unwrap_callback_error, self.consumer.close)
        thread.shutdown(wait=False)
        while not wait([closed], timeout=1).done:
            self.heartbeat.beat(self.backoff.trouble)
            if Kafka.current() != self.settings:
                return
        closed.result()

    def _run_upkeep(self) -> None:
        """Check the sequences and the stored positions, and run the subscription's periodic work."""
        with self.positions.transaction() as connection:
            sequences.catch_up(connection)
            self.subscription.upkeep(connection)
            if self.offsets:
                self.positions.advance(connection, self.offsets, {})

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        starts = self.positions.take_up(consumer, self.admin, partitions, kept=self.offsets)
        if kafka.rebalances_incrementally():
            consumer.incremental_assign(starts)
        else:
            consumer.assign(starts)
        self.offsets |= {(each.topic, each.partition): each.offset for each in starts}
        self.committed, self.committed_at = [], 0
        if not self.joined:
            log.info("ready", role=self.positions.role, partitions=len(partitions))
        self.joined = True

    def _on_revoke(self, _consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """Drop the revoked partitions' messages from the current batch. Their next owner stores them."""
        with suppress(Failure):
            self._commit_offsets()
        for each in partitions:
            place = each.topic, each.partition
            self.offsets.pop(place, None)
            self.fetched.pop(place, None)
            self.last.pop(place, None)
        self.messages = [each for each in self.messages if kafka.place_of(each) in self.fetched]

    def _fetch(self) -> None:
        """Collect the next batch. Poll one message at a time, because bytes limit a batch too."""
        size, message = 0, self.consumer.poll(0.5)
        self.began_ns = time.time_ns()
        while message is not None:
            place, offset = kafka.place_of(message), message.offset() or 0
            if (error := message.error()) is None:
                self.messages.append(message)
                self.last[place] = message
                self.fetched[place], size = offset + 1, size + kafka.size_of(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                # Move past a transaction's marker. Otherwise its removal would look like a gap.
                if offset > self.offsets.get(place, offset):
                    self.fetched[place] = offset
            elif error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:  # `_check_health` reports it.
                denied_group = error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED
                raise kafka.outage(error, self.subscription.group if denied_group else place[0])
            if len(self.messages) == BATCH_SIZE or size >= BATCH_BYTES:
                break
            message = self.consumer.poll(max(0, self.bursts.gather_until - time.monotonic()))

    def _store(self) -> None:
        """Store the batch and its positions in one transaction, then run the follow-up work."""
        if time.monotonic() - self.topics_checked_at >= TOPIC_CHECK_SECONDS:
            self._check_topic_ids()
        is_burst = self.bursts.is_burst(len(self.messages))
        epochs = {
            place: epoch for place, each in self.last.items() if (epoch := each.leader_epoch())
        }
        with self.positions.transaction() as connection:
            read_before = self.positions.advance(connection, self.fetched, epochs)
            is_in_backlog = is_burst and self._count_behind() >= len(self.messages) + BATCH_SIZE
            batch = Fetched(self.messages, is_burst, read_before, self.began_ns, is_in_backlog)
            after_commit = self.subscription.store(connection, batch) if self.messages else None
        self.positions.advanced(self.fetched, epochs)
        self.offsets |= self.fetched
        self.fetched, self.last, self.messages = {}, {}, []
        if after_commit:
            after_commit()

    def _check_topic_ids(self) -> None:
        """End the session if a topic was deleted and created again.

        The client would otherwise go on reading the new topic at its old offsets.
        """
        topic_ids = kafka.topic_ids(self.admin, {topic for topic, _ in self.offsets})
        for topic, partition in self.offsets:
            known_id = self.positions.stored[topic, partition].topic_id
            if kafka.is_another_topic(known_id, topic_ids[topic]):
                cause = f"the Kafka topic {topic} was made anew: reading it from its start"
                raise _TopicRecreated(cause)
        self.topics_checked_at = time.monotonic()

    def _commit_offsets(self) -> None:
        """Commit the stored offsets to Kafka, if they have changed."""
        offsets = self.positions.offsets_to_commit(self.offsets)
        self.committed_at = time.monotonic()
        noted = [(each.offset, each.metadata) for each in offsets]
        if offsets and noted != self.committed:
            self.committed = noted
            with suppress(KafkaException):  # A commit that fails costs only a re-read.
                self.consumer.commit(offsets=offsets, asynchronous=True)

    def _check_health(self) -> None:
        """Check the database and the topics, and write the heartbeat."""
        self._run_upkeep()
        unread: list[Partition] = []
        try:
            unread = self._find_unread_partitions()
            self._check_topic_ids()
            if unread:
                raise Outage(
                    f"another consumer may have joined the Kafka group {self.subscription.group}: "
                    f"no {self.positions.role} of this deployment reads "
                    + ", ".join(f"{topic}/{number}" for topic, number in unread)
                )
        except Outage as outage:
            # The client reconnects by itself, but only with the password that it was given.
            if isinstance(outage, _TopicRecreated) or Kafka.current() != self.settings:
                raise
            self.backoff.failed(outage)
        else:
            if self.joined:
                self.backoff.succeeded()
        self.errors.last = None
        self.heartbeat.beat(self.backoff.trouble, self._count_behind(), len(unread))

    def _find_unread_partitions(self) -> list[Partition]:
        """Return the partitions that no instance of this role reads. Raise an Outage for a missing topic.

        Kafka shares a group's partitions among all its members, whichever database they write to.
        """
        partitions = {
            (topic, number)
            for topic in self.subscription.topics
            for number in kafka.require_topic(self.consumer, self.errors, topic)
        }
        now = time.monotonic()
        self.seen_at = {place: self.seen_at.get(place, now) for place in partitions}
        with self.positions.transaction() as connection:
            partitions -= positions.being_read(connection, self.positions.role, UNREAD_SECONDS)
        return sorted(place for place in partitions if now - self.seen_at[place] > UNREAD_SECONDS)

    def _count_behind(self) -> int:
        behind = 0
        for place, offset in self.offsets.items():
            _, end = self.consumer.get_watermark_offsets(TopicPartition(*place), cached=True)
            behind += max(0, end - offset)
        return behind


class _TopicRecreated(Outage):
    """Raised to end the session when a topic has a new id. The next session opens the incident."""
