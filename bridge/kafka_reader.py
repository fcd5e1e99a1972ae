"""The bridge: Talent's topics to the inbox, and the aggregates' ids to Celery. It applies no rule."""

from confluent_kafka import Message
from sqlalchemy import Connection

from bridge import intake
from db import inbox, reading_settings
from domain.records import Record
from runtime.kafka import headers_of
from runtime.polling import AfterCommit, Fetched, Subscription, consume
from runtime.settings import Reading, Topics
from tasks.event_log import log_event
from worker import queues


def run() -> None:
    topics = Topics.load()
    group, upkeep = topics.bridge_group, reading_settings.record
    consume(Subscription("bridge", group, topics.incoming, _store, upkeep, queues.is_piling_up))


def _store(connection: Connection, batch: Fetched) -> AfterCommit:
    tenants_topic = Topics.load().tenants_topic
    records = (_record(message, tenants_topic) for message in batch.messages)
    stored, known = inbox.add(connection, intake.read(records, Reading.load(), "kafka"))

    def after_commit() -> None:
        intake.enqueue(stored, batched=batch.burst)
        for each in known:
            log_event(each.event, "skipped", "duplicate")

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
