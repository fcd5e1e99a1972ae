"""Runs the bridge, which stores the records of Talent's topics in the queue and sends their ids to Celery.

It applies no rule, and looks nothing up for an ordinary record.
"""

import time
from contextlib import suppress
from functools import partial

import msgspec
from confluent_kafka import Message
from sqlalchemy import Connection

from bridge import intake
from consumer.polling import AfterCommit, Fetched, Subscription, consume
from consumer.positions import PositionTracker
from db import queue, reading_settings, set_aside
from db.setup import takeover
from domain.entries import Arrival
from domain.events import Aggregate, AggregateType
from domain.records import Record
from runtime import tracing
from runtime.errors import Outage
from runtime.kafka import headers_of
from runtime.settings import Reading, Topics
from tasks.event_log import span_of
from tasks.running import one_turn
from worker import queues

# Less than half of the sweeper's grace, after which it would send these tasks too.
GATHERING_SECONDS = 3


def run() -> None:
    """Read Talent's topics until SIGTERM."""
    topics, late_decoding, tasks = Topics.load(), LateDecoding(), TaskSender()
    advice = "Run `talent-sync verify --repair` against a fresh export, and close this."
    intake.registry()  # This refuses wrong options now.
    queues.live_backlog_seconds()  # This loads Celery and connects to Redis before the first event.

    def upkeep(connection: Connection) -> None:
        reading_settings.record(connection)
        takeover.before_first_read(connection)
        late_decoding.take_a_turn(connection)

    subscription = Subscription(
        group=topics.bridge_group,
        topics=topics.incoming,
        positions=PositionTracker("bridge", advice),
        store=partial(_store, tasks),
        upkeep=upkeep,
        backlog_seconds=queues.live_backlog_seconds,
        flush=tasks.flush,
    )
    consume(subscription)


class TaskSender:
    """Sends the tasks for stored entries. In a backlog, it gives each task a narrow range of ids.

    Ids are random, so a task of entries in their order of arrival visits pages all over each index. Once
    the indexes outgrow PostgreSQL's buffers, it must read most of those pages anew. So while the workers
    have other tasks to do, the ids of several batches are gathered, and shared out in sorted order.
    """

    def __init__(self) -> None:
        self._gathered: list[tuple[AggregateType, str]] = []
        self._since = 0.0

    def send(self, keys: list[Aggregate], batch: Fetched) -> None:
        """Send the tasks for a batch's aggregates, now or with those of later batches."""
        if not self._gathered:
            self._since = time.monotonic()
        has_time = time.monotonic() - self._since < GATHERING_SECONDS
        can_wait = batch.is_in_backlog and has_time and queues.live_backlog_seconds()
        if not (can_wait or self._gathered):
            queues.send_sync(keys, urgent=True, batched=batch.burst)
            return
        self._gathered += msgspec.to_builtins(keys)  # As text, ids are smaller and quicker to sort.
        if not can_wait:
            self.flush()

    def flush(self) -> None:
        gathered, self._gathered = self._gathered, []
        queues.send_sync(sorted(gathered), urgent=True)


def _store(tasks: TaskSender, connection: Connection, batch: Fetched) -> AfterCommit:
    """Append a batch to the queue. Return a function that sends its tasks after the commit."""
    tenants_topic, read = Topics.load().tenants_topic, intake.reader(Reading.load())

    def arrival(message: Message) -> Arrival:
        topic, partition = message.topic() or "", message.partition() or 0
        offset = message.offset() or 0
        record = Record(
            f"{topic}/{partition}/{offset}",
            message.value(),
            message.timestamp()[1],
            "Tenant" if topic == tenants_topic else "User",
            message.key(),
            headers_of(message),
        )
        is_reread = offset < batch.read_before[topic, partition]
        return read(record, "kafka", "reread" if is_reread else "ordinary")

    arrivals = intake.with_keys_settled(connection, [arrival(each) for each in batch.messages])
    queue.add(connection, arrivals, by_aggregate=batch.is_in_backlog)

    def after_commit() -> None:
        tasks.send([each.event.aggregate for each in arrivals], batch)
        spans = (span_of(each.event, position=each.record.position) for each in arrivals)
        tracing.record("read", batch.began_ns, spans)

    return after_commit


class LateDecoding:
    """Adds the JSON to dead letters whose schema could not be had when they came.

    Only the bridge is sure to have the registry's credentials, so it does this for whoever replays.
    """

    PAGE_SIZE, TURN_SECONDS, PAUSE_SECONDS = 100, 1, 15
    MISSES = 3  # Live records get the rest of the few lookups of unknown ids.

    def __init__(self) -> None:
        self.after, self.not_before = 0, 0.0

    def take_a_turn(self, connection: Connection) -> None:
        """Decode dead letters for one turn. Pause after the last one, or in an outage."""
        if time.monotonic() < self.not_before or not (registry := intake.registry()):
            return
        with suppress(Outage):  # Live records report the outage, if it matters to them.
            for _ in one_turn(self.TURN_SECONDS):
                if not (page := set_aside.lock_undecoded(connection, self.after, self.PAGE_SIZE)):
                    break
                tried = {
                    key: registry.decoded(each, self.MISSES)
                    for key, each in page.items()
                    if each.needs_schema
                }
                decoded = {key: each for key, each in tried.items() if each.decoded}
                set_aside.replace_records(connection, decoded)
                self.after = max(page)
            else:
                return
        self.after, self.not_before = 0, time.monotonic() + self.PAUSE_SECONDS
