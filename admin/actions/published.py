"""Reads the outgoing topics for the highest Version that their readers may have seen."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from uuid import UUID

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Message, TopicPartition

from domain import spelling
from domain.events import NIL
from runtime import kafka
from runtime.settings import Topics

BATCH_SIZE = 10_000
PATIENCE_SECONDS = 20
ABSURD_VERSION = 2**62  # Above it, one more might not fit in the column.


def highest_versions() -> Iterator[dict[UUID, int]]:
    """By key, a batch at a time. A key may come again in a later batch."""
    topics = Topics.load()
    read: Counter[tuple[str | None, int | None]] = Counter()
    for messages in _batches(topics):
        highest: dict[UUID, int] = {}
        for message in messages:
            partition, offset = (message.topic(), message.partition()), message.offset() or 0
            version = _version(message)
            if offset > read[partition] and message.topic() in topics.compacted:
                # Records are gone. Compaction keeps a key's last message, and after a restore that
                # is not its highest. But each Version took an offset, so none was above this one.
                version = max(version, offset)
            read[partition] += 1
            key = spelling.identifier_or_nil((message.key() or b"").decode(errors="replace"))
            if key != NIL:
                highest[key] = max(highest.get(key, 0), version)
        yield highest


def _version(message: Message) -> int:
    """0 for whatever cannot be read: other code publishes here too."""
    try:
        body = spelling.members(json.loads(message.value() or b""), "")
        version = spelling.version(spelling.members(body.get("payload"), "").get("version"))
    except (ValueError, RecursionError, spelling.Flawed):
        return 0
    return version if version < ABSURD_VERSION else 0


def _batches(topics: Topics) -> Iterator[list[Message]]:
    """All that the topics hold now. The client needs a group's name, but it never joins."""
    errors = kafka.Errors()
    kafka.metadata(kafka.admin(errors), errors)  # Unlike a consumer, it says why it cannot connect.
    with closing(kafka.consumer(topics.news_group, errors)) as consumer:
        ends = _ends(consumer, errors, topics.outgoing)
        consumer.assign([TopicPartition(*where, OFFSET_BEGINNING) for where in ends])
        heard_at = time.monotonic()
        # By position: the last offset may be a transaction's marker, which is never handed over.
        while any(
            place.offset < ends[place.topic, place.partition]
            for place in consumer.position(consumer.assignment())
        ):
            messages = consumer.consume(BATCH_SIZE, 0.1)
            for message in messages:
                if error := message.error():
                    raise kafka.outage(error, message.topic() or topics.news_group)
            if messages:
                yield messages
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > PATIENCE_SECONDS:
                raise kafka.outage(errors.last)


def _ends(
    consumer: Consumer, errors: kafka.Errors, topics: list[str]
) -> dict[tuple[str, int], int]:
    """Of the partitions that hold anything."""
    ends = {}
    for topic in topics:
        for partition in kafka.require_topic(consumer, errors, topic):
            place = TopicPartition(topic, partition)
            try:
                start, end = consumer.get_watermark_offsets(place, timeout=PATIENCE_SECONDS)
            except KafkaException as error:
                raise kafka.outage(error.args[0], topic) from None
            if start < end:
                ends[topic, partition] = end
    return ends
