"""The loop of the bridge and of news: a batch from Kafka, one transaction, and then the offsets."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from threading import Event

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)
from sqlalchemy import Connection

from db import positions, schema
from db.bulk import BATCH_BYTES
from db.engine import transaction
from db.positions import Partition
from runtime import kafka
from runtime.bursts import Bursts
from runtime.errors import Outage, WrongCall, as_failure
from runtime.heartbeat import Heartbeat
from runtime.logs import log
from runtime.memory import collect_rarely
from runtime.outages import OutageBackoff
from runtime.stopping import stop_signal

BATCH_SIZE = 2_000
BURST_LINGER_SECONDS = 0.1  # How long a burst may take to fill a batch.
COMMIT_PERIOD_SECONDS = 1
LOCK_SECONDS = 60  # Another consumer may hold the same records. Giving up means leaving the group.

AfterCommit = Callable[[], None]


@dataclass(frozen=True)
class Fetched:
    messages: list[Message]
    burst: bool


@dataclass(frozen=True)
class Subscription:
    role: str
    group: str
    topics: list[str]
    store: Callable[[Connection, Fetched], AfterCommit]
    upkeep: Callable[[Connection], None]  # Called as a session starts, and every few seconds.
    piling_up: Callable[[], bool] = lambda: False  # Whether what follows a batch is falling behind.


def consume(subscription: Subscription) -> None:
    """Run until SIGTERM. After any failure, start again from where the database stands."""
    stop, backoff, heartbeat = stop_signal(), OutageBackoff(), Heartbeat(subscription.role)
    collect_rarely()
    while not stop.is_set():
        try:
            kafka.unwrap_callback_error(
                lambda: _Session(subscription, backoff, heartbeat).run(stop)
            )
        except WrongCall:
            raise
        except Exception as error:
            lost = isinstance(error, KafkaException)
            pause = backoff.failed(kafka.outage(error.args[0]) if lost else as_failure(error))
            heartbeat.beat(backoff.trouble)
            stop.wait(pause)


class _Session:
    """One membership of the consumer group, until a failure or a stop."""

    def __init__(
        self, subscription: Subscription, backoff: OutageBackoff, heartbeat: Heartbeat
    ) -> None:
        self.subscription, self.backoff, self.heartbeat = subscription, backoff, heartbeat
        self.errors = kafka.Errors()
        self.consumer = kafka.consumer(subscription.group, self.errors)
        self.stored: dict[Partition, int] = {}  # What the database must at least have.
        self.uncommitted: dict[Partition, int] = {}  # What Kafka has not been told yet.
        self.committed_at = time.monotonic()
        self.bursts = Bursts(subscription.piling_up)
        self.joined = False

    def run(self, stop: Event) -> None:
        try:
            self._keep_up()  # No use joining the group while the database is away.
            self.consumer.subscribe(
                self.subscription.topics, on_assign=self._assigned, on_revoke=self._revoked
            )
            while not stop.is_set():
                if batch := self._next_batch():
                    self._store(batch)
                if time.monotonic() - self.committed_at >= COMMIT_PERIOD_SECONDS:
                    self._commit_offsets()
                if self.heartbeat.due or self.errors.last:
                    self._check_health()
        finally:
            self.consumer.close()

    def _stored_positions(self) -> dict[Partition, int]:
        with transaction() as connection:
            return positions.read(connection, self.subscription.role)

    def _keep_up(self) -> None:
        with transaction(lock_seconds=LOCK_SECONDS) as connection:
            schema.require_current(connection)
            self.subscription.upkeep(connection)

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """Start from the lower of the two positions: a restore and an offset reset both re-read."""
        stored = self._stored_positions()
        starts = consumer.committed(partitions, timeout=5) if partitions else []
        for start in starts:
            ours = stored.get((start.topic, start.partition), 0)
            self.stored[start.topic, start.partition] = ours
            # A group with no offset starts at the beginning: the topic may have been made anew.
            start.offset = max(min(ours, start.offset), 0) or OFFSET_BEGINNING
        consumer.assign(starts)
        if not self.joined:
            log.info("ready", role=self.subscription.role, partitions=len(starts))
        self.joined = True

    def _revoked(self, _consumer: Consumer, _partitions: list[TopicPartition]) -> None:
        self._commit_offsets()
        self.stored.clear()

    def _next_batch(self) -> Fetched | None:
        """One message at a time, since a batch is bounded by its bytes too."""
        messages: list[Message] = []
        size, deadline, message = 0, 0.0, self.consumer.poll(0.5)
        while message is not None:
            if error := message.error():
                self._raise_unless_missing_topic(error, message)
            else:
                self.bursts.count(1)
                messages.append(message)
                headers = kafka.headers_of(message)
                size += (
                    len(message)
                    + len(message.key() or b"")
                    + sum(len(v or b"") for _, v in headers)
                )
            if len(messages) == BATCH_SIZE or size >= BATCH_BYTES:
                break
            deadline = deadline or time.monotonic() + (
                BURST_LINGER_SECONDS if self.bursts.on else 0
            )
            message = self.consumer.poll(max(0, deadline - time.monotonic()))
        return Fetched(messages, self.bursts.on) if messages else None

    def _raise_unless_missing_topic(self, error: KafkaError, message: Message) -> None:
        if error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:  # The health check names that.
            denied_group = error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED
            raise kafka.outage(error, self.subscription.group if denied_group else message.topic())

    def _store(self, batch: Fetched) -> None:
        role = self.subscription.role
        ends = {
            (message.topic() or "", message.partition() or 0): (message.offset() or 0) + 1
            for message in batch.messages
        }
        with transaction(lock_seconds=LOCK_SECONDS) as connection:
            before = positions.lock(connection, role, ends)
            self._refuse_gap(before, ends)
            after_commit = self.subscription.store(connection, batch)
            positions.save(connection, role, ends)
        ours = {partition: end for partition, end in ends.items() if partition in self.stored}
        self.stored |= ours
        self.uncommitted |= ours
        after_commit()

    def _refuse_gap(self, found: dict[Partition, int], partitions: dict[Partition, int]) -> None:
        if any(found.get(each, 0) < self.stored.get(each, 0) for each in partitions):
            raise Outage("the database has gone back in time: reading again from where it stands")

    def _commit_offsets(self) -> None:
        offsets = [TopicPartition(*where, offset) for where, offset in self.uncommitted.items()]
        self.uncommitted, self.committed_at = {}, time.monotonic()
        if offsets:
            # A commit that fails costs only a re-read.
            with suppress(KafkaException):
                self.consumer.commit(offsets=offsets, asynchronous=True)

    def _check_health(self) -> None:
        self._keep_up()
        self._refuse_gap(self._stored_positions(), self.stored)
        try:
            for topic in self.subscription.topics:
                kafka.require_topic(self.consumer, self.errors, topic)
        except Outage as outage:
            self.backoff.failed(outage)  # The client reconnects by itself.
        else:
            if self.joined:
                self.backoff.succeeded()
        self.errors.last = None
        self.heartbeat.beat(self.backoff.trouble, self._behind())

    def _behind(self) -> int:
        behind = 0
        for place in self.consumer.position(self.consumer.assignment()):
            _, end = self.consumer.get_watermark_offsets(place, cached=True)
            stored = self.stored.get((place.topic, place.partition), 0)
            behind += max(0, end - (place.offset if place.offset >= 0 else stored))
        return behind
