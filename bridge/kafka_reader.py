"""The bridge: Talent's topics to the inbox, and the aggregates' ids to Celery. It applies no rule."""

from confluent_kafka import Message
from sqlalchemy import Connection

from bridge import intake
from bridge.late_decoding import LateDecoding
from consumer.polling import AfterCommit, Fetched, Subscription, consume
from consumer.positions import PositionTracker
from db import inbox, reading_settings
from domain.inbox import Arrival, Entry
from domain.records import Record
from runtime import tracing
from runtime.kafka import headers_of, place_of
from runtime.settings import Reading, Topics
from tasks.event_log import log_events, span_of
from worker import queues


def run() -> None:
    topics = Topics.load()
    advice = "Run `talent-sync verify --repair` against a fresh export, and close this."
    bookmarks, late = PositionTracker("bridge", advice), LateDecoding()
    intake.registry()  # Refuses wrong options now.

    def upkeep(connection: Connection) -> None:
        reading_settings.record(connection)
        late.take_a_turn(connection)

    consume(
        Subscription(
            topics.bridge_group,
            topics.incoming,
            bookmarks,
            _store,
            upkeep,
            queues.live_backlog_seconds,
        )
    )


def _store(connection: Connection, batch: Fetched) -> AfterCommit:
    tenants_topic = Topics.load().tenants_topic
    records = (_record(message, tenants_topic) for message in batch.messages)
    arrivals = intake.read(records, Reading.load(), "kafka")
    for index, message in enumerate(batch.messages):
        place, first = place_of(message), arrivals[index]
        if (message.offset() or 0) < batch.read_before[place]:
            arrivals[index] = Arrival(first.record, Entry(first.event, "reread"))
    stored, known = inbox.add(connection, arrivals)

    def after_commit() -> None:
        intake.enqueue(stored, batched=batch.burst)
        spans = (span_of(each.event, position=each.record.position) for each in arrivals)
        tracing.record("read", batch.began_ns, spans)
        log_events((each.event, "skipped", "duplicate") for each in known)

    return after_commit


def _record(message: Message, tenants_topic: str) -> Record:
    topic = message.topic()
    return Record(
        position=f"{topic}/{message.partition()}/{message.offset()}",
        value=message.value(),
        timestamp=message.timestamp()[1],
        aggregate_type="Tenant" if topic == tenants_topic else "User",
        key=message.key(),
        headers=headers_of(message),
    )
