"""The bridge: Talent's topics to the inbox, and the aggregates' ids to Celery. It applies no rule."""

from confluent_kafka import Message
from sqlalchemy import Connection

from bridge import intake
from db.common.consumer import AfterCommit, Batch, Subscription, consume
from domain.records import Record
from runtime.kafka import headers_of
from runtime.settings import Topics
from tasks.journal import log_event
from worker import queues


def run() -> None:
    topics = Topics.load()
    consume(
        Subscription("bridge", topics.bridge_group, topics.incoming, _store, queues.is_piling_up)
    )


def _store(connection: Connection, batch: Batch) -> AfterCommit:
    tenants_topic = Topics.load().tenants_topic
    arrivals = intake.read(_record(message, tenants_topic) for message in batch.messages)
    taken = intake.store(connection, arrivals, "kafka")

    def after_commit() -> None:
        taken.enqueue(packed=batch.burst)
        for each in taken.known:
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
